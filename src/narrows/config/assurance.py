"""[alerts], [telemetry] and [screening], as they go into the bundle."""

from msgspec import structs

from narrows.config.load import Loaded
from narrows.config.servers import address, headers
from narrows.contract.bundle import Bundle


def with_assurance(loaded: Loaded, bundle: Bundle) -> Bundle:
    config, key = loaded.config, loaded.key
    alerts, telemetry, screening = config.alerts, config.telemetry, config.screening
    if alerts.webhook:
        alerts = structs.replace(
            alerts, webhook=address(alerts.webhook, key / "alerts" / "webhook")
        )
        if not alerts.secret:
            fix = 'Add `secret = "NAME"`, and run `narrows secret set NAME`.'
            raise (key / "alerts").wrong("has no secret to sign alerts with", fix)
    if telemetry.url:
        url = address(telemetry.url, key / "telemetry" / "url")
        telemetry = structs.replace(telemetry, url=url.rstrip("/"))
        headers(telemetry.headers, key / "telemetry" / "headers")
    if screening.model:
        screening = structs.replace(screening, model=loaded.path(screening.model))
        if not screening.digest:
            fix = "Add the `digest` that `narrows model digest FOLDER` prints."
            raise (key / "screening").wrong("does not pin its model", fix)
    return structs.replace(bundle, alerts=alerts, telemetry=telemetry, screening=screening)

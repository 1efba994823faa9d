"""The settings of what watches the kernel. None of them can allow a call."""

from typing import Annotated

from msgspec import Meta

from narrows.contract.manifest import Secret, Stated

SCORES = ("secrets", "personal", "injection")  # each is from 0 to 100


class Alerts(Stated, frozen=True):
    """Where alerts are sent, and how often `serve` repeats the doctor's checks."""

    webhook: str = ""
    secret: str = ""
    doctor_minutes: Annotated[float, Meta(gt=0, le=10**6)] = 60


class Telemetry(Stated, frozen=True):
    """An OTLP/HTTP receiver, and the secret with which Prometheus reads /metrics."""

    url: str = ""
    headers: dict[str, str | Secret] = {}
    metrics_secret: str = ""


class Screening(Stated, frozen=True):
    """The ONNX classifier behind `context.scores.injection`."""

    model: str = ""
    label: str = "INJECTION"
    digest: str = ""

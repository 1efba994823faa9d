"""What a config starts, contacts and mounts. All of it is known before anything runs."""

import re
from pathlib import Path

from msgspec import structs

from narrows.config import builtin, network
from narrows.config.keys import Key, several
from narrows.config.load import Loaded
from narrows.config.schema import RecordsTable, SandboxTable, ServerTable
from narrows.contract.bundle import Bundle, Network, Records, Sandbox, Verifier
from narrows.contract.kinds import Place, read
from narrows.contract.manifest import Secret, Server
from narrows.contract.refusal import Refused
from narrows.sandbox.mounts import exposable

PROJECT = "project"  # the class of what is in the project folder

_ONLY_LOCAL = ("sandbox", "read", "write", "network", "env")
_ONLY_REMOTE = ("headers", "protocol", "audience")
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def outline(loaded: Loaded, tenant: str, home: Path) -> Bundle:
    """Enough of the bundle to ask for consent, pin code and start the servers."""
    config, key = loaded.config, loaded.key
    return Bundle(
        tenant=tenant,
        folder=loaded.folder,
        inputs=loaded.inputs,
        servers={
            name: _server(loaded, name, table, home) for name, table in config.servers.items()
        },
        sandboxes={
            name: _sandbox(loaded, grant.sandbox, key / "grants" / name / "sandbox", home)
            for name, grant in config.grants.items()
        },
        records={n: _records(table, key / "records" / n) for n, table in config.records.items()},
        verifiers={
            name: Verifier(
                address(table.url, key / "verifiers" / name / "url"),
                table.key,
                headers(table.headers, key / "verifiers" / name / "headers"),
                frozenset(table.required_for),
            )
            for name, table in config.verifiers.items()
        },
        network=Network(config.network.private),
    )


def address(url: str, key: Key) -> str:
    try:
        read("url", url, Place())
    except ValueError as error:
        fix = 'Write one like "https://example.com/path". A credential goes in `headers`.'
        raise key.wrong(str(error), fix) from None
    return url.strip()


def headers(written: dict[str, str | Secret], key: Key) -> dict[str, str | Secret]:
    for name, value in written.items():
        text = value.prefix if isinstance(value, Secret) else value
        if not (_HEADER.fullmatch(name) and text.isprintable()):
            raise (key / name).wrong("is no HTTP header", "Remove line ends and other such marks.")
    return written


def secrets_named(bundle: Bundle) -> set[str]:
    values: list[object] = [bundle.approvals.webhook_secret, Secret(bundle.model.secret)]
    values.append(bundle.identity.provider and bundle.identity.provider.client_secret)
    values += Secret(bundle.alerts.secret), Secret(bundle.telemetry.metrics_secret)
    values += bundle.telemetry.headers.values()
    for server in bundle.servers.values():
        values += (*server.env.values(), *server.headers.values())
    for credential in bundle.network.credentials:
        values += credential.headers.values()
    for verifier in bundle.verifiers.values():
        values += verifier.headers.values()
    return {value.secret for value in values if isinstance(value, Secret) and value.secret}


def overlap(one: str | Path, other: str | Path) -> bool:
    return Path(one).is_relative_to(other) or Path(other).is_relative_to(one)


def _server(loaded: Loaded, name: str, table: ServerTable, home: Path) -> Server:
    key = loaded.key / "servers" / name
    if name in builtin.NAMES:
        raise key.wrong("has the name of a built-in server", "Give it another.")
    if bool(table.command) == bool(table.url):
        raise key.wrong("needs a `command` or a `url`", "Give it one of them, and not both.")
    for setting in _ONLY_REMOTE if table.command else _ONLY_LOCAL:
        if getattr(table, setting) != getattr(ServerTable(), setting):
            has = "command" if table.command else "url"
            raise (key / setting).wrong(f"does nothing for a server with a `{has}`", "Remove it.")
    for tool in loaded.tools[name].values():
        if tool.table.route and table.protocol != "http":
            fix = 'Give its server a `url` and `protocol = "http"`.'
            raise (tool.key / "route").wrong("does nothing for this server", fix)
    if table.grant and (table.protocol != "a2a" or table.grant not in loaded.config.grants):
        fix = 'It names one of [grants], for a server with `protocol = "a2a"`.'
        raise (key / "grant").wrong("is not valid here", fix)
    if table.command and not table.command[0]:
        raise (key / "command").wrong("names no program", "Put the program first.")
    # I0: with no credential that only the broker holds, a server has to check artifacts.
    checks = table.protocol == "http" and not table.headers
    usual = loaded.environments[name] if table.command else {}
    return Server(
        protocol=table.protocol,
        command=tuple(table.command),
        env=_environment({**usual, **table.env}, key / "env"),
        sandbox=table.sandbox,
        read=_mounts(loaded, table.read, key / "read", home),
        write=_mounts(loaded, table.write, key / "write", home),
        network=_network(table.network, key / "network"),
        url=table.url and address(table.url, key / "url"),
        headers=headers(table.headers, key / "headers"),
        audience=(name if checks else "") if table.audience is None else table.audience,
        grant=table.grant,
        timeout_seconds=table.timeout_seconds,
        memory=name in loaded.memories,
    )


def _sandbox(loaded: Loaded, table: SandboxTable, key: Key, home: Path) -> Sandbox:
    reads = _mounts(loaded, table.read, key / "read", home)
    writes = _mounts(loaded, table.write, key / "write", home)
    sees_project = any(overlap(path, loaded.folder) for path in reads + writes)
    _environment({**table.env}, key / "env")
    return Sandbox(
        read=reads,
        write=writes,
        network=_network(table.network, key / "network"),
        env=table.env,
        reveal=tuple(table.reveal),
        classes=frozenset(table.classes + [PROJECT] * sees_project),
    )


def _records(table: RecordsTable, key: Key) -> Records:
    if sum(map(bool, (table.file, table.url, table.database))) != 1:
        raise key.wrong("needs one source", "Give it just one of `file`, `url` and `database`.")
    if bool(table.database) != bool(table.query):
        raise (key / "query").wrong("goes with `database`", "Give both of them, or neither.")
    if table.url:
        address(table.url, key / "url")
    headers(table.headers, key / "headers")
    return Records(**structs.asdict(table))


def _mounts(loaded: Loaded, written: list[str], key: Key, home: Path) -> tuple[str, ...]:
    for path, at in several(written, key):
        try:
            exposable(loaded.path(path), str(home))
        except Refused as refusal:
            raise at.wrong("is too wide", str(refusal)) from None
        if not Path(loaded.path(path)).exists():
            loaded.warnings.append(at.warning("does not exist", "Create it, or mend the path."))
    return tuple(dict.fromkeys(map(loaded.path, written)))


def _network(rules: list[str], key: Key) -> tuple[str, ...]:
    for rule, at in several(rules, key):
        try:
            network.check(rule)
        except ValueError as error:
            raise at.wrong("is not valid", str(error)) from None
    return tuple(rules)


def _environment(written: dict[str, str | Secret], key: Key) -> dict[str, str | Secret]:
    for name in written:
        if not name or "=" in name:
            raise (key / name).wrong("is no name for a variable", 'Write NAME = "value".')
    return written

"""On a shared host a tenant's config is data: it reaches only what the host's operator named."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import PurePosixPath

from msgspec import Struct

from narrows.contract.bundle import Bundle, Sandbox
from narrows.contract.manifest import Server
from narrows.contract.pattern import Pattern
from narrows.contract.refusal import Refused
from narrows.wire.dialer import classify, endpoint, reached

# The kernel dials nothing that stands in these fields.
_NEVER_DIALLED = frozenset({"definition", "pins", "layers", "command", "env", "audience"})


class Host(Struct, frozen=True, kw_only=True):
    """In a path, `{tenant}` stands for the tenant's name."""

    commands: tuple[tuple[str, ...], ...] = ()  # each may run, word for word, and confined
    read: tuple[str, ...] = ()  # all that is in these may be read; no tenant can write them
    write: tuple[str, ...] = ()  # each may be mounted, whole
    private: tuple[IPv4Network | IPv6Network, ...] = ()


def require_hosted(bundle: Bundle, host: Host) -> None:
    """Pure. It is run before `apply` touches anything, and again wherever a bundle is loaded."""
    for what, setting in (*_processes(bundle, host), *_files(bundle, host), *_ways(bundle, host)):
        remedy = f"The host's operator can name it in NARROWS_HOST_{setting}." if setting else ""
        raise Refused("host.shared", f"This host is shared, so a config cannot {what}.", remedy)


def _processes(bundle: Bundle, host: Host) -> Iterator[tuple[str, str]]:
    for name, server in bundle.servers.items():
        if not server.command:
            continue
        if server.sandbox == "none":
            yield f"run {name} unconfined", ""
        # Pinning reads the code that a command names, and may install it, outside any sandbox.
        if server.command not in host.commands:
            yield f"run {' '.join(server.command):.200}", "COMMANDS"
        if "PYTHONPATH" in server.env or not re.fullmatch("[0-9a-f]*", server.code):
            yield f"choose where the code of {name} is read from", ""


def _files(bundle: Bundle, host: Host) -> Iterator[tuple[str, str]]:
    """Nothing inside a writable folder can be named, as a task could make it a link to anywhere."""

    def named(paths: tuple[str, ...]) -> list[PurePosixPath]:
        if not re.fullmatch(r"\w[\w.-]*", bundle.tenant):
            return []
        return [PurePosixPath(path.replace("{tenant}", bundle.tenant)) for path in paths]

    def readable(path: str, *also: PurePosixPath) -> bool:
        place = PurePosixPath(bundle.folder, path)
        return (
            not (path.startswith("~") or ".." in place.parts)
            and any(map(place.is_relative_to, (*reads, *also)))
            and not any(map(place.is_relative_to, writes))
        )

    reads, writes = named(host.read), named(host.write)
    mounters: list[Server | Sandbox] = [*bundle.servers.values(), *bundle.sandboxes.values()]
    for terms in mounters:
        for path in terms.write:
            if PurePosixPath(bundle.folder, path) not in writes:
                yield f"write {path:.200}", "WRITE"
        for path in terms.read:
            if PurePosixPath(bundle.folder, path) not in writes and not readable(path):
                yield f"read {path:.200}", "READ"
    for path in bundle.inputs:  # the operator has put the config's own folder here, to apply it
        if not readable(path, PurePosixPath(bundle.folder)):
            yield f"be made from {path:.200}", "READ"
    if any(server.command for server in bundle.servers.values()) and not readable("."):
        yield f"take code from its folder, {bundle.folder:.200}", "READ"
    if bundle.screening.model and not readable(bundle.screening.model):
        yield f"read {bundle.screening.model:.200}", "READ"
    for name, records in bundle.records.items():
        if records.file and not readable(records.file):
            yield f"read {records.file:.200}", "READ"
        if records.database:  # its driver dials by itself, and reads the host's files for a login
            yield f"take the records {name} from a database: give them a `url`", ""


def _ways(bundle: Bundle, host: Host) -> Iterator[tuple[str, str]]:
    """A dialer goes beyond public addresses only for a bundle's ranges, or a host in its URLs."""

    def named(wanted: str) -> bool:
        network = ip_network(wanted)
        return any(network[0] in each and network[-1] in each for each in host.private)

    for wanted in bundle.network.private:
        if not named(wanted):
            yield f"reach {wanted}", "PRIVATE"
    for url in set(_urls(bundle)):
        with suppress(ValueError):  # it is no URL, or its host is a name, which opens nothing
            name = endpoint(url)[0]
            address = "127.0.0.1" if name == "localhost" else name
            if classify(address) != "public" and not named(str(reached(address))):
                yield f"reach {name}", "PRIVATE"


def _urls(value: object) -> Iterator[str]:
    """It looks everywhere, so that a new setting with a URL in it cannot be forgotten here."""
    match value:
        case str() if ":" in value:
            yield value
        case Pattern(kind="url", head=(_, str(name), *_)):
            yield f"http://{name}"
        case Struct():
            for field in value.__struct_fields__:
                if field not in _NEVER_DIALLED:
                    yield from _urls(getattr(value, field))
        case dict():
            yield from _urls([*value, *value.values()])
        case list() | tuple() | frozenset():
            for item in value:
                yield from _urls(item)

"""What a host's operator sets, in the environment. No tenant's config, and no vendor, can."""

import os
import shlex
from collections.abc import Callable, Mapping
from ipaddress import ip_network
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from narrows.audit.allowlist import FIELDS, chosen
from narrows.contract.refusal import Refused
from narrows.control.evidence import LONGEST_DAYS
from narrows.point.pace import Rates
from narrows.wire.customer import CustomerKey

if TYPE_CHECKING:
    from narrows.wire.host import Host

T = TypeVar("T")


class Premises(Struct, frozen=True, kw_only=True):
    host: "Host | None" = None  # set if it is shared
    customer: CustomerKey | None = None  # set if control is to read nothing
    control_roots: frozenset[str] = frozenset()
    broker_roots: frozenset[str] = frozenset()
    region: str = ""
    fields: tuple[str, ...] = tuple(FIELDS)
    evidence_days: int = 365
    log_bytes: int = 2**30
    rates: Rates = Rates()


def read_premises(environ: Mapping[str, str], *, fleet: bool) -> Premises:
    def setting(name: str, read: Callable[[str], T], default: T) -> T:
        try:
            text = environ.get(f"NARROWS_{name}", "").strip()
            return read(text) if text else default
        except (ValueError, OSError, Refused) as error:
            reason = f"NARROWS_{name} cannot be used: {str(error).rstrip('.'):.400}."
            raise Refused("host.setting", reason) from None

    host, usual = None, Premises()
    if setting("SHARED", _yes, fleet):
        from narrows.wire.host import Host

        host = Host(
            commands=setting("HOST_COMMANDS", _commands, ()),
            read=setting("HOST_READ", _paths, ()),
            write=setting("HOST_WRITE", _paths, ()),
            private=setting("HOST_PRIVATE", lambda text: tuple(map(ip_network, _words(text))), ()),
        )
    return Premises(
        host=host,
        customer=setting("CUSTOMER_KEY_FILE", lambda file: customer_key(Path(file)), None),
        control_roots=frozenset(_words(setting("CONTROL_ROOT", str, ""))),
        broker_roots=frozenset(_words(setting("BROKER_ROOT", str, ""))),
        region=setting("REGION", str, ""),
        fields=setting("EXPORT_FIELDS", lambda text: chosen(_words(text)), usual.fields),
        evidence_days=setting("EVIDENCE_DAYS", _up_to(LONGEST_DAYS), usual.evidence_days),
        log_bytes=setting("LOG_MEGABYTES", _up_to(2**30), usual.log_bytes >> 20) << 20,
        rates=Rates(
            setting("TASK_RATE", _up_to(10**6), usual.rates.task),
            setting("TENANT_RATE", _up_to(10**6), usual.rates.tenant),
        ),
    )


def customer_key(file: Path) -> CustomerKey:
    return CustomerKey([word.encode() for word in file.read_text("utf-8-sig").split()])


def _yes(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("it is neither true nor false")
    return text.lower() == "true"


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())


def _commands(text: str) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(shlex.split(line)) for line in text.splitlines())


def _paths(text: str) -> tuple[str, ...]:
    """A bundle's paths have their links resolved, so these have too."""
    if not all(map(os.path.isabs, paths := text.split(os.pathsep))):
        raise ValueError(f"it takes absolute paths, with `{os.pathsep}` between them")
    return tuple(map(os.path.realpath, paths))


def _up_to(most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and 0 < int(text) <= most):
            raise ValueError(f"it takes a whole number from 1 to {most}")
        return int(text)

    return read

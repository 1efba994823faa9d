"""All of a record that may leave the point that wrote it. A field with no row never does."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import partial

import msgspec
from msgspec import Struct

from narrows.audit.record import Record
from narrows.audit.verify import broken
from narrows.contract.canonical import Json, Object
from narrows.contract.refusal import Refused
from narrows.wire.customer import CustomerKey

Hide = Callable[[str], str]

_WORD = re.compile(r"[a-z0-9_.-]{0,64}|R\d")
_decode = msgspec.json.Decoder(Record).decode


def _word(text: str, hide: Hide) -> str:
    """The kernel's own words look like this. Whatever does not is hidden."""
    return text if _WORD.fullmatch(text) else hide(text)


def _action(record: Record, hide: Hide) -> str:
    """Unless the bundle was seen to have it, it is whatever the model wrote."""
    known = record.bundle or record.kind == "outcome"
    return record.action if known else hide(record.action)


FIELDS: dict[str, Callable[[Record, Hide], Json]] = {
    "time": lambda record, hide: record.time,
    "kind": lambda record, hide: _word(record.kind, hide),
    "task": lambda record, hide: record.task,
    "agent": lambda record, hide: hide(record.agent),
    "principal": lambda record, hide: hide(record.principal),
    "action": _action,
    "outcome": lambda record, hide: _word(record.outcome, hide),
    "code": lambda record, hide: _word(record.code, hide),
    "risk": lambda record, hide: _word(record.risk, hide),
    "bundle": lambda record, hide: record.bundle,
    "request": lambda record, hide: hide(record.request),
    "targets": lambda record, hide: [[kind, hide(text)] for _, kind, text in record.targets],
    "needs": lambda record, hide: [need.kind for need in record.needs],
    "cause": lambda record, hide: record.cause,
    "count": lambda record, hide: record.kind == "repeats" and record.detail["count"],
}


def chosen(names: Iterable[str], among: Collection[str] = FIELDS) -> tuple[str, ...]:
    """A choice can only take away. A record always keeps its `id`."""
    for name in (fields := tuple(name for name in names if name != "id")):
        if name not in among:
            reason = f"The field {name:.80} cannot be exported."
            raise Refused("export.field", reason, f"Choose from: {', '.join(among)}.")
    return fields


class Allowlist(Struct, frozen=True):
    key: CustomerKey
    fields: tuple[str, ...] = tuple(FIELDS)

    def apply(self, body: str) -> Object:
        try:
            record = _decode(body)
        except msgspec.DecodeError:
            raise broken("A record cannot be read.") from None
        hide = partial(self._hide, record.tenant)
        shown = ((name, FIELDS[name](record, hide)) for name in self.fields)
        return {"id": record.id} | {name: value for name, value in shown if value}

    def _hide(self, tenant: str, text: str) -> str:
        return text and self.key.pseudonym(tenant, text)

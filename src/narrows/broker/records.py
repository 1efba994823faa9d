"""I3: what the records say about the targets of a call."""

from typing import Protocol

from msgspec import Struct, structs

from narrows.contract.bundle import Bundle
from narrows.contract.grant import Grant
from narrows.contract.kinds import Kind, Place, Value, read
from narrows.contract.manifest import UNDECLARED
from narrows.contract.prepare import Prepared


class Row(Struct, frozen=True):
    key: str
    version: str
    fields: dict[str, str]


class Sources(Protocol):
    async def row(self, bundle: Bundle, records: str, kind: Kind, key: Value) -> Row | None:
        """The current row whose key, read as `kind`, has the parts of `key`. Raises if unsure."""


class Vouched(Struct, frozen=True):
    call: Prepared  # its targets carry their sources
    versions: dict[str, str] = {}
    on_record: dict[str, str] = {}


async def vouch(
    sources: Sources, bundle: Bundle, grant: Grant, action: str, call: Prepared
) -> Vouched:
    declared = bundle.tools[action].arguments
    wanted = {(name, argument.records) for name, argument in declared.items() if argument.records}
    for name, source in grant.sources(action):
        if source.startswith("records:"):
            wanted.add((name, source.removeprefix("records:")))
    if not wanted or action not in grant.permits:  # a call that is not granted asks nobody
        return Vouched(call)

    rows: dict[tuple[Value, str], Row] = {}
    for name, records in wanted:
        for value in call.values(name):
            kind = declared.get(name, UNDECLARED).kind
            if row := await sources.row(bundle, records, kind, value):
                rows[value, records] = row

    on_record, targets = {}, []
    for target in call.targets:
        found = {f"records:{records}" for _, records in wanted if (target, records) in rows}
        argument = declared.get(target.argument, UNDECLARED)
        picker, _, column = argument.matches.rpartition(".")
        picked = [rows.get((value, declared[picker].records)) for value in call.values(picker)]
        if len(picked) == 1 and picked[0] and (recorded := picked[0].fields.get(column)):
            on_record[target.argument] = recorded
            if _same(argument.kind, recorded, target):
                found.add("matches")
        targets.append(structs.replace(target, sources=target.sources | found))
    versions = {f"{records}/{row.key}": row.version for (_, records), row in rows.items()}
    return Vouched(Prepared(call.arguments, tuple(targets), call.content), versions, on_record)


def _same(kind: Kind, recorded: str, target: Value) -> bool:
    try:
        return read(kind, recorded, Place()).parts == target.parts
    except ValueError:
        return False

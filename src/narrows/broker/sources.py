"""Reads records from where the bundle says they are."""

from pathlib import Path

from narrows.broker.records import Row
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import as_text, digest, parse
from narrows.contract.kinds import Kind, Place, Value, read


class RecordSources:
    async def row(self, bundle: Bundle, records: str, kind: Kind, key: Value) -> Row | None:
        source = bundle.records[records]
        for row in parse(Path(source.file).read_bytes()):
            if read(kind, row[source.key], Place()).parts == key.parts:
                fields = {name: as_text(value) for name, value in row.items()}
                return Row(
                    fields[source.key], fields.get(source.version) or digest("row", row), fields
                )
        return None

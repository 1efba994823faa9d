"""A file of records, CSV or JSON, as rows of text. Nothing is read as a number, so 007 stays 007.

A reader raises ValueError with a sentence that says what to mend.
"""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice

from narrows.contract.canonical import Json, as_text, parse

_MAX_TITLE_ROWS = 20
_FENCE = re.compile(r"(```+|~~~+)\w*\s*")  # left over from a table that was pasted from a chat
_KEPT_AS_TEXT = re.compile(r'="(.*)"')  # how a spreadsheet is made to keep leading zeros


@lru_cache(maxsize=4096)
def column(name: str) -> str:
    """`Bank Account` and `bank_account` are one column."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


class Fields(dict[str, str]):
    def get(self, name: str, default: str = "") -> str:  # type: ignore[override]
        return super().get(column(name), default)


def fields(row: Mapping[str, Json]) -> Fields:
    _require_distinct(list(map(column, row)))
    return Fields({column(name): _text(value) for name, value in row.items() if value is not None})


def read_table(name: str, content: bytes, key: str) -> Iterator[Fields]:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError('It is not UTF-8. Save it as "CSV UTF-8"') from None
    if name.lower().endswith((".jsonl", ".ndjson")):
        return _objects([parse(line.encode()) for line in text.split("\n") if line.strip()], key)
    if name.lower().endswith(".json"):
        return _objects(parse(text.encode()), key)
    return _csv(text, key)


def _objects(found: Json, key: str) -> Iterator[Fields]:
    """A list of objects, an object that wraps one such list, or an object of them by key."""
    if isinstance(found, dict):
        lists = [value for value in found.values() if isinstance(value, list)]
        by_key = [{key: id} | row if isinstance(row, dict) else row for id, row in found.items()]
        found = lists[0] if len(lists) == 1 else by_key
    if not (isinstance(found, list) and all(isinstance(row, dict) for row in found)):
        raise ValueError("It is not a list of objects")
    for number, row in enumerate(map(fields, found), 1):
        if not row.get(key):
            raise ValueError(f"Item {number} has no `{key}`. Add it, or set `key`")
        yield row


def _csv(text: str, key: str) -> Iterator[Fields]:
    above, delimiter, head = _header(text, key)
    names = list(map(column, head))
    _require_distinct([name for name in names if name])
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for cells in islice(reader, above + 1, None):
            if any(cell.strip() for cell in cells[len(names) :]):
                raise csv.Error(f"it has more cells than the header. Quote any with `{delimiter}`")
            row = Fields({n: _cell(cell) for n, cell in zip(names, cells, strict=False) if n})
            if row.get(key) and cells != head and not _FENCE.fullmatch(delimiter.join(cells)):
                yield row
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} is not valid CSV: {error}") from None


def _header(text: str, key: str) -> tuple[int, str, list[str]]:
    """The widest of the first rows that name the key's column, under any delimiter."""
    found = []
    for delimiter in ",;\t|":
        start = io.StringIO(text[: 2**16], newline="")
        rows = islice(
            csv.reader(start, delimiter=delimiter, skipinitialspace=True), _MAX_TITLE_ROWS
        )
        found += [(n, delimiter, r) for n, r in enumerate(rows) if column(key) in map(column, r)]
    if not found:
        raise ValueError(f"It has no column `{key}`. Set `key` to the column that names each row")
    return max(found, key=lambda each: (len(each[2]), -each[0]))


def _cell(cell: str) -> str:
    cell = cell.strip().replace("\xa0", " ")  # a no-break space, from a pasted web page
    return found[1] if cell[:1] == "=" and (found := _KEPT_AS_TEXT.fullmatch(cell)) else cell


def _text(value: object) -> str:
    return as_text(value) if isinstance(value, bool | float | list | dict) else str(value)


def _require_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"Two columns are named `{twice:.80}`. Rename one")

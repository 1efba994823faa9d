"""JSON with comments and trailing commas, edited in place so that all else stays as it was."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?(?:\*/|\Z)|\A\ufeff)", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[\]}}])")
_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    name: str
    start: int
    value: int
    end: int


def read(text: str) -> Any:
    plain = _plain(text)
    return json.loads(plain) if plain.strip() else {}


def add(text: str, at: Sequence[str], name: str, value: object) -> str:
    """With `name` as the first member of the object at `at`."""
    plain = _plain(text)
    opening = _find(plain, at)
    first = next(_members(plain, opening), None)
    outer, step = _indent(text, opening), "  "
    if first and (inner := _indent(text, first.start)) != outer:
        step = inner.removeprefix(outer)
    member = json.dumps({name: value}, indent=step, ensure_ascii=False)[1:-2]
    newline = _newline(text) + outer
    member = member.replace("\n", newline) + ("," if first else newline)
    return text[: opening + 1] + member + text[opening + 1 :]


def remove(text: str, at: Sequence[str], name: str) -> str:
    """Without the member `name`, but with the comments that stood in it."""
    plain = _plain(text)
    members = list(_members(plain, _find(plain, at)))
    place = next((n for n, member in enumerate(members) if member.name == name), None)
    if place is None:
        return text
    _, start, _, end = members[place]
    commas = _blank(_COMMENT, text)
    if after := re.compile(r"\s*,").match(commas, end):
        text = text[: after.end() - 1] + text[after.end() :]
    elif place:
        before = commas.index(",", members[place - 1].end)
        text, start, end = text[:before] + text[before + 1 :], start - 1, end - 1
    line = _newline(text) + _indent(text, start)
    kept = "".join(found[1] + line for found in _COMMENT.finditer(text[start:end]) if found[1])
    head, tail = text[:start] + kept, text[end:]
    if head.endswith(line) and (rest := re.match(r"[ \t]*(?=\r?\n)", tail)):
        head, tail = head.removesuffix(line), tail[rest.end() :]
    return remove(head + tail, at, name)  # a name may be given twice


def _plain(text: str) -> str:
    """Strict JSON in which every value is at the same offset."""
    return _blank(_TRAILING_COMMA, _blank(_COMMENT, text))


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: re.sub(".", " ", found[1]) if found[1] else found[0], text)


def _find(plain: str, at: Sequence[str]) -> int:
    opening = plain.index("{")
    for step in at:
        opening = {member.name: member.value for member in _members(plain, opening)}[step]
    return opening


def _members(plain: str, opening: int) -> Iterator[_Member]:
    def skip(position: int) -> int:
        return gap.end() if (gap := _GAP.match(plain, position)) else position

    end = opening + 1
    while plain[start := skip(end)] != "}":
        name, end = _DECODER.raw_decode(plain, start)
        _, end = _DECODER.raw_decode(plain, value := skip(end))
        yield _Member(name, start, value, end)


def _indent(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"

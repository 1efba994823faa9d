"""A written pattern, normalised by the same reader as the values that it is to match.

Each wildcard is swapped for a word that every reader leaves alone, and swapped back afterwards.
A mistake raises ValueError with the rest of the sentence "The pattern ...".
"""

import re

from msgspec import structs

from narrows.contract.constraint import Option
from narrows.contract.kinds import Kind, Place, read
from narrows.contract.pattern import Part, Pattern, Star

_WILD = "w5e1c07d9w"
_ORIGIN_PARTS = 3  # of a URL: scheme, host and port. Then comes its query.
_ANY_PORT = re.compile(r"^([^/]*//[^/?]*):\*(?=[/?]|$)")
_WHOLE_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?://)?\*\*")


def read_pattern(kind: Kind, text: str, place: Place, *, holds_back: bool = False) -> Option:
    """Only a rule that `holds_back` a call may end in a second `/**`."""
    if kind == "uri" and not re.match(r"file:/|(?!file:)[a-z][\w+.-]*:", text, re.IGNORECASE):
        kind, text = "path", re.sub("(?i)^file:", "", text)
    if kind == "path" and "://" in text:
        raise ValueError("is a URL, where a path belongs")
    if holds_back and text.endswith("/**") and text.count("**") == 2:
        return structs.replace(read_pattern(kind, text[:-3], place), beneath=True)
    if kind in ("url", "uri"):
        return Option(_url(kind, text, place))
    if kind == "email":
        return Option(_email(text))
    return Option(_shaped(*_parts(kind, text, place)))


def write_pattern(pattern: Pattern) -> str:
    """For people to read."""
    parts = [*map(_written, pattern.head)]
    if pattern.tail is not None:
        parts += ["**", *map(_written, pattern.tail)]
    if pattern.kind == "email":
        return "@".join(parts)
    if pattern.kind != "url":
        return re.sub("^//", "/", "/".join(parts)) or "."
    if len(pattern.head) <= _ORIGIN_PARTS:
        return f"{parts[0]}://**"
    scheme, host, port, query, *path = parts
    query = ("" if path[-1:] == ["**"] else "?**") if query == "*" else query
    return f"{scheme}://{host}{port and ':'}{port}/{'/'.join(path)}{query}"


def _written(part: Part) -> str:
    return part.replace("*", "\\*") if isinstance(part, str) else f"{part.prefix}*{part.suffix}"


def _url(kind: Kind, text: str, place: Place) -> Pattern:
    if (whole := _WHOLE_SCHEME.fullmatch(text)) and whole[1].lower() != "file":
        read(kind, f"{whole[1]}://host", place)
        return Pattern("url", (whole[1].lower(),), ())
    any_query = text.endswith("**")
    text, any_port = _ANY_PORT.subn(r"\1", text.removesuffix("?**"))
    found, parts = _parts(kind, text, place)
    if found == "url":
        if _WILD in parts[0]:
            raise ValueError("has a wildcard in its scheme")
        _require_whole_labels(parts[1])
        parts[2] = _WILD if any_port else parts[2]
        parts[3] = _WILD if any_query and not parts[3] else parts[3]
    return _shaped(found, parts)


def _email(text: str) -> Pattern:
    local, _, domain = ("*@*" if text == "*" else text).rpartition("@")
    if domain == "*":  # no address has a domain of one label
        return _shaped("email", [_parts("email", f"{local}@a.example.com", Place())[1][0], _WILD])
    kind, parts = _parts("email", text, Place())
    _require_whole_labels(parts[1])
    return _shaped(kind, parts)


def _require_whole_labels(host: str) -> None:
    _, wild, after = host.partition(_WILD)
    if wild and host != _WILD and not after.startswith("."):
        raise ValueError("has a wildcard that strangers' domains would match, unlike *.example.com")


def _parts(kind: Kind, text: str, place: Place) -> tuple[str, list[str]]:
    if "*" not in text:
        value = read(kind, text, place)
        return value.kind, list(value.parts)
    value = read(kind, text.replace("*", _WILD), place)
    parts = [part.replace(_WILD.upper(), _WILD) for part in value.parts]
    if sum(part.count(_WILD) for part in parts) != text.count("*"):
        raise ValueError("has a wildcard where none can stand, as before `..` or after `#`")
    return value.kind, parts


def _shaped(kind: str, parts: list[str]) -> Pattern:
    first = {"path": 0, "url": _ORIGIN_PARTS + 1}.get(kind, len(parts))
    deep = [n for n, part in enumerate(parts) if part == _WILD * 2 and n >= first]
    if len(deep) > 1:
        raise ValueError("has more than one `**`")
    if not deep:
        return Pattern(kind, tuple(map(_part, parts)))
    head, tail = parts[: deep[0]], parts[deep[0] + 1 :]
    return Pattern(kind, tuple(map(_part, head)), tuple(map(_part, tail)))


def _part(part: str) -> Part:
    prefix, wild, suffix = part.partition(_WILD)
    if _WILD in suffix:
        raise ValueError("has more than one `*` in a part")
    return Star(prefix, suffix) if wild else part

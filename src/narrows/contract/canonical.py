"""JSON that has one reading on the way in, and one spelling (RFC 8785) on the way out."""

from collections.abc import Iterator
from hashlib import sha256
from math import isfinite
from typing import Any, TypeAlias

import jiter
import msgspec
import rfc8785

from narrows.contract.refusal import Refused

Json: TypeAlias = Any
Object: TypeAlias = dict[str, Any]

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 4_000_000
MAX_INTEGER = 2**53 - 1
_UNCOUNTED = bytes(set(range(256)) - set(b'",[{'))  # a value follows one of these, outside a string


def parse(raw: bytes) -> Json:
    """Refuses what two parsers could read differently: duplicate keys and lone surrogates."""
    if len(raw) > MAX_BYTES:
        raise Refused("request.too_large", f"The message is over {MAX_BYTES >> 20} MiB.")
    if len(raw) > 2 * MAX_VALUES and _too_many_values(raw):
        raise Refused("request.too_large", f"The message holds over {MAX_VALUES:,} values.")
    try:
        return jiter.from_json(raw, allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError as error:
        raise Refused("request.malformed", f"The JSON is not valid: {error!s:.200}.") from None


def canonical(value: Json) -> bytes:
    try:
        return msgspec.json.encode(_ordered(value, MAX_DEPTH))
    except UnicodeEncodeError:
        raise Refused("request.malformed", "A string holds a lone surrogate.") from None


def digest(purpose: str, value: Json) -> str:
    """The prefix keeps a hash made for one purpose from standing in for another."""
    state = sha256(f"narrows/{purpose}/v1\0".encode())
    state.update(canonical(value))
    return state.hexdigest()


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else canonical(value).decode()


def select(value: Json, field: str) -> Iterator[Json]:
    """All values at a dotted `field`, through any lists. `*` is each key; "" is the value."""
    step, _, rest = field.partition(".")
    if isinstance(value, list):
        for item in value:
            yield from select(item, field)
    elif not field:
        if value is not None:
            yield value
    elif isinstance(value, dict):
        yield from select(list(value.values()) if step == "*" else value.get(step), rest)


def _too_many_values(raw: bytes) -> bool:
    """Told before they are built: `[],` is three bytes here, and fifty times that in memory."""
    if len(raw.translate(None, _UNCOUNTED)) <= MAX_VALUES:
        return False
    marks = raw.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _UNCOUNTED)
    count = in_string = 0
    for start in range(0, len(marks), 2**16):
        parts = marks[start : start + 2**16].split(b'"')
        count += sum(map(len, parts[in_string::2]))
        in_string = (in_string + len(parts) - 1) % 2
    return count > MAX_VALUES


def _ordered(value: Json, depth: int) -> Json:
    """The native encoder already writes strings as RFC 8785 does. Keys and floats need help."""
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if depth == 0:
        raise Refused("request.too_deep", f"Values nest more than {MAX_DEPTH} deep.")
    if kind is dict:
        keys = sorted(value, key=None if "".join(value).isascii() else _utf16)
        return {k: v if type(v := value[k]) is str else _ordered(v, depth - 1) for k in keys}
    if kind is list or kind is tuple:
        return [_ordered(item, depth - 1) for item in value]
    if kind is int and abs(value) <= MAX_INTEGER:
        return value
    if kind is float and isfinite(value):
        return msgspec.Raw(rfc8785.dumps(value))
    raise Refused(
        "request.malformed",
        "A value has no exact form in JSON.",
        "Send integers beyond 2^53 as strings.",
    )


def _utf16(key: str) -> bytes:
    return key.encode("utf-16-be")

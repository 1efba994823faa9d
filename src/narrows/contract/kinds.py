"""The kinds of target. Each has one normal form, which is both judged and forwarded.

A reader raises ValueError with the rest of the sentence "The value ...".
"""

import posixpath
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Literal
from urllib.parse import unquote

from ada_url import URL
from msgspec import Struct, structs

from narrows.contract.canonical import MAX_INTEGER, Json, as_text

Kind = Literal["content", "id", "account", "path", "url", "uri", "email", "money"]

MAX_TARGET_LENGTH = 16_384
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_AMOUNT = re.compile(
    r"(?:(?P<before>[A-Z]{3}) ?)?(?P<sign>[$€£¥₹]?) ?"
    r"(?P<number>(?:\d{1,18}|[1-9]\d{0,2}(?:,\d{3}){1,5})(?:\.\d{1,18})?) ?(?P<after>[A-Z]{3})?",
    re.ASCII | re.IGNORECASE,
)
_SIGNS = {"$": "USD CAD AUD NZD SGD HKD MXN", "€": "EUR", "£": "GBP", "¥": "JPY CNY", "₹": "INR"}


class Value(Struct, frozen=True, omit_defaults=True):
    """One value of an argument, in normal form."""

    kind: str
    text: str
    parts: tuple[str, ...]  # what patterns match
    amount: int | float | None = None  # what ranges match; money is in minor units
    unit: str = ""
    argument: str = ""
    sources: frozenset[str] = frozenset()  # the records and lookups that vouch for it


class Place(Struct, frozen=True):
    """Where a server's paths lead. The point supplies `resolve`, which follows links."""

    folder: str = ""
    home: str = ""
    resolve: Callable[[str], str] = posixpath.normpath


def read(kind: Kind, raw: Json, place: Place) -> Value:
    if kind in ("content", "id"):
        text = as_text(raw)
        return Value("id", text, (text,), raw if type(raw) in (int, float) else None)
    if not isinstance(raw, str):
        raise ValueError("is not text")
    if len(raw) > MAX_TARGET_LENGTH:
        raise ValueError(f"is longer than {MAX_TARGET_LENGTH} characters")
    if _CONTROL.search(raw):
        raise ValueError("holds a control character")
    return _READERS[kind](raw, place)


def read_money(raw: str, implied: str = "") -> Value:
    """`implied` is the only currency that the argument takes, if it takes just one."""
    if not (found := _AMOUNT.fullmatch(raw.strip())):
        raise ValueError('is not an amount such as "1250.50 USD"')
    number, signed = found["number"], _SIGNS.get(found["sign"], "").split()
    named = {code.upper() for code in (found["before"], found["after"], implied) if code}
    currency, *others = named or signed or [""]
    if others or not currency or currency not in (signed or named):
        raise ValueError(f'does not name one currency, as "1250.50 {implied or "USD"}" does')
    digits = _minor_digits(currency)
    # Half the world reads 1,250 and 1.250 the other way round.
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}" if digits == 3 else r"[1-9]\d{0,2}[.,]\d{3}", number):
        raise ValueError("could be thousands or a fraction: leave out the thousands' separator")
    numerator, denominator = Decimal(number.replace(",", "")).as_integer_ratio()
    minor, rest = divmod(numerator * 10**digits, denominator)
    if rest or minor > MAX_INTEGER:
        raise ValueError(f"cannot be paid exactly in {currency}")
    text = write_money(minor, currency)
    return Value("money", text, (text,), minor, currency)


def write_money(minor: int, currency: str) -> str:
    digits = _minor_digits(currency)
    whole, cents = divmod(minor, 10**digits)
    return f"{whole}.{cents:0{digits}} {currency}" if cents else f"{whole} {currency}"


def _path(raw: str, place: Place) -> Value:
    if raw == "~" or raw.startswith("~/"):
        raw = (place.home or "~") + raw[1:]
    text = place.resolve(re.sub("^//+", "/", posixpath.join(place.folder, raw)))
    parts = PurePosixPath(text).parts
    # A remote server may read these as a way out, and no folder of ours says where to.
    if not place.folder and (text.startswith("~") or ".." in parts or "\\" in text):
        raise ValueError("leaves the server's folder")
    return Value("path", text, parts)


def _url(raw: str, place: Place) -> Value:
    value = _uri(raw, Place())
    if value.kind != "url" or value.parts[0] not in ("http", "https"):
        raise ValueError("is not an http or https URL")
    return value


def _uri(raw: str, place: Place) -> Value:
    try:
        url = URL(raw)
    except ValueError:
        raise ValueError("is not an absolute URL") from None
    if url.username or url.password:
        raise ValueError("holds a user name or password")
    url.hash = ""
    if url.protocol == "file:":
        if url.hostname or url.search:
            raise ValueError("is a file URL with a host or a query")
        path = read("path", unquote(url.pathname), place)
        return structs.replace(path, text=PurePosixPath(path.text).as_uri())
    # Servers decode before they route, so that is how a path is judged.
    segments = re.split(r"[/\\]", unquote(url.pathname).removeprefix("/"))
    if any(unquote(segment).partition(";")[0] == ".." for segment in segments):
        raise ValueError("hides `..` in its path")
    origin = (url.protocol[:-1], url.hostname.removesuffix("."), url.port)
    return Value("url", url.href, (*origin, url.search, *segments))


def _email(raw: str, place: Place) -> Value:
    from email_validator import validate_email  # slow to import, and many kernels send no mail

    raw = re.sub(r"^[^<>@]*(?=<)", "", raw)  # a name is dropped, so it need not be well quoted
    try:
        found = validate_email(
            raw.strip(), allow_display_name=True, check_deliverability=False, test_environment=True
        )
    except ValueError as error:
        raise ValueError(f"is not one email address ({str(error).rstrip('.')})") from None
    if "%" in found.local_part or "!" in found.local_part:
        raise ValueError("asks a mail server to relay it elsewhere")
    local, domain = found.local_part, found.ascii_domain
    return Value("email", f"{local}@{domain}", (local.lower(), domain))


def _account(raw: str, place: Place) -> Value:
    text = re.sub(r"[\s-]", "", raw)
    if not (text.isascii() and text.isalnum()):
        raise ValueError("is not an account number of letters and digits")
    return Value("account", text.upper(), (text.upper(),))


def _minor_digits(currency: str) -> int:
    from iso4217 import Currency  # parses its table on import

    try:
        return Currency(currency).exponent or 0
    except ValueError:
        raise ValueError(f"names {currency}, which is no ISO 4217 currency") from None


_READERS: dict[Kind, Callable[[str, Place], Value]] = {
    "path": _path,
    "url": _url,
    "uri": _uri,
    "email": _email,
    "account": _account,
    "money": lambda raw, place: read_money(raw),
}

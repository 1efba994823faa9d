"""How arguments travel over plain HTTP, in both directions, so that both ends hash the same.

Those that the route names go in the path. The rest go in the query of a GET, HEAD or DELETE, and
in the JSON body of any other method. What is in a path or a query is text.
"""

import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from urllib.parse import parse_qsl, quote, urlencode

from msgspec import Struct

from narrows.contract.canonical import Object, as_text, canonical, parse, select
from narrows.contract.refusal import Refused

_BODILESS = ("GET", "HEAD", "DELETE")
_PARAMETER = re.compile(r"\{(\w+)\}")
_ROUTE = re.compile(r"(GET|HEAD|DELETE|POST|PUT|PATCH) +(/(?:[\w\-.~/:@,=+$]|\{\w+\})*)", re.ASCII)


class Route(Struct, frozen=True, dict=True):
    method: str
    path: str

    @cached_property
    def parameters(self) -> list[str]:
        return _PARAMETER.findall(self.path)

    @property
    def has_body(self) -> bool:
        return self.method not in _BODILESS

    def write(self, arguments: Object) -> tuple[str, bytes | None]:
        """The path with its query, and the body."""
        path = _PARAMETER.sub(lambda found: segment(found[1], arguments.get(found[1])), self.path)
        rest = {name: value for name, value in arguments.items() if name not in self.parameters}
        if self.has_body:
            return path, canonical(rest)
        pairs = [(name, as_text(each)) for name in rest for each in select(rest[name], "")]
        return f"{path}?{urlencode(pairs, quote_via=quote)}" if pairs else path, None

    def match(self, method: str, path: str) -> dict[str, str] | None:
        """The parameters in a decoded path, if it is this route's."""
        found = self._pattern.fullmatch(path) if method == self.method else None
        return dict(zip(self.parameters, found.groups(), strict=True)) if found else None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("([^/]+)".join(map(re.escape, _PARAMETER.split(self.path)[::2])))


@lru_cache(maxsize=4096)
def route(text: str) -> Route:
    if not (found := _ROUTE.fullmatch(text.strip())):
        raise Refused(
            "config.route",
            f"{text!r:.200} is not a route.",
            'Write a method and a path with no query, as in "GET /drafts/{id}".',
        )
    return Route(found[1], found[2])


def segment(name: str, value: object) -> str:
    """Servers decode a path before they route it, so no escape makes a slash or `..` safe."""
    text = "" if value is None else as_text(value)
    if not text.partition(";")[0].strip(".") or re.search(r"[/\\\x00-\x1f]", text):
        reason = (
            f"`{name}` goes in a URL's path, so it cannot be empty, only dots, or hold a slash."
        )
        raise Refused("request.target", reason)
    return quote(text, safe="")


def received(method: str, in_path: Mapping[str, object], query: bytes, body: bytes) -> Object:
    """The arguments of a request. One in the wrong place, or in two, could be read two ways."""
    if body if method in _BODILESS else query:
        place = "body" if method in _BODILESS else "query"
        raise Refused("request.malformed", f"A {method} takes no arguments in its {place}.")
    try:
        pairs = parse_qsl(query.decode("ascii"), keep_blank_values=True, errors="strict")
    except ValueError:
        raise Refused("request.malformed", "The query is not percent-encoded UTF-8.") from None
    if not isinstance(fields := parse(body) if body else {}, dict):
        raise Refused("request.malformed", "The body is not a JSON object.")
    arguments = {name: str(value) for name, value in in_path.items()} | dict(pairs) | fields
    if len(arguments) != len(in_path) + len(pairs) + len(fields):
        raise Refused("request.malformed", "An argument is given twice.")
    return arguments


def answer(refusal: Refused) -> tuple[int, dict[str, str]]:
    """The status and headers with which a resource refuses."""
    family, headers = refusal.code.partition(".")[0], {"Narrows-Code": refusal.code}
    if refusal.code in ("artifact.missing", "signature.invalid", "credential.invalid"):
        return 401, headers | {"WWW-Authenticate": "Bearer"}
    statuses = {"request": 400, "records": 409, "kernel": 503, "store": 503}
    return statuses.get(family, 403), headers

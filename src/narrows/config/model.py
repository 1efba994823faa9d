"""[model]: where model calls go, and what they cost."""

import re
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, structs

from narrows.contract.bundle import Model, Price
from narrows.contract.kinds import Place, read
from narrows.contract.manifest import Argument, Server, Stated, Tool

_PRICE = re.compile(r"(\d{1,6}(?:\.\d{1,6})?) ?([A-Za-z]{3})", re.ASCII)
_DEFAULT = Model()
_Tokens = Annotated[int, Meta(ge=1, le=10**9)]

TOOL = Tool(
    server="model",
    name="call",
    risk="R1",
    arguments={
        "model": Argument(),
        "features": Argument(outside=True),  # what the provider does beside answering
        "urls": Argument("url"),  # those that it would fetch
        "body": Argument("content"),  # a digest, so that an approval holds for one request
    },
)


class PriceTable(Stated, frozen=True):
    """For a million tokens."""

    input: str
    output: str
    cache_read: str = ""  # by default as `input`
    cache_write: str = ""  # by default twice `input`


class Table(Stated, frozen=True):
    url: str
    secret: str = ""
    max_tokens: _Tokens = _DEFAULT.max_tokens
    default_tokens: _Tokens = _DEFAULT.default_tokens
    context_tokens: _Tokens = _DEFAULT.context_tokens
    prices: dict[str, PriceTable] = {}
    extract: str = ""
    api: Literal["openai", "anthropic"] = "openai"


def server(table: Table) -> Server:
    try:
        url = read("url", table.url, Place()).text
    except ValueError as error:
        raise ValueError(f"model.url {error}.") from None
    if "?" in url:
        raise ValueError("model.url holds a query. Give the address before `/v1`.")
    return Server(protocol="model", url=url.rstrip("/").removesuffix("/v1"), timeout_seconds=3600)


def settings(table: Table) -> Model:
    stated = structs.asdict(table)
    del stated["url"]
    stated["prices"] = {name: _price(name, each) for name, each in table.prices.items()}
    return Model(**stated)


def _price(model: str, table: PriceTable) -> Price:
    currencies = set()

    def millionths(text: str) -> int:
        if not (found := _PRICE.fullmatch(text.strip())):
            raise ValueError('is not an amount such as "2.50 USD"')
        one = read("money", f"1 {found[2]}", Place())
        currencies.add(one.unit)
        if len(currencies) > 1:
            raise ValueError("is in another currency than the others")
        return int(Decimal(found[1]) * 10**6 * int(one.amount or 0))

    try:
        asked, answered = millionths(table.input), millionths(table.output)
        cache_read = millionths(table.cache_read or table.input)
        cache_write = millionths(table.cache_write) if table.cache_write else 2 * asked
    except ValueError as error:
        raise ValueError(f"A price of {model!r:.80} in model.prices {error}.") from None
    return Price(currencies.pop(), asked, answered, cache_read, cache_write)

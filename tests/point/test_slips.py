"""Arguments as models write them: what is judged and sent is what they can only have meant."""

import pytest

from narrows.config.compile import bundle_from_text
from tests.world import TENANT

CONFIG = """
[servers.shop]
command = ["shop"]
[servers.shop.tools.order.args]
count = "id"
rush = "content"
note = "content"
vendor = "id"
ref = { positional = true }
to = "email"
files = "path"
price = { kind = "money", currency = "USD", spends = false }
quote = { kind = "money", currency = "USD", spends = false }
"lines.size" = "content"
[grants.default.allow."shop.order"]
count = { max = 10 }
vendor = "7"
ref = "*"
to = "*@example.com"
files = ["./**", "~/notes/**"]
price = { max = "2000 USD" }
quote = { max = "2000 USD" }
[grants.default.deny]
"shop.order" = { rush = true, count = 9 }
"""
TYPES = {"count": "integer", "rush": "boolean", "price": "number", "files": "array"}
TYPES |= dict.fromkeys(("note", "vendor", "ref", "to", "quote"), "string")
LINE = {"properties": {"size": {"anyOf": [{"type": "number"}, {"type": "null"}]}}}
TAKES = {name: {"type": each} for name, each in TYPES.items()} | {"lines": {"items": LINE}}


@pytest.fixture
async def task(world):
    tools = {
        "order": {"name": "order", "inputSchema": {"properties": TAKES, "required": ["count"]}}
    }
    await world.kernel.publish(
        bundle_from_text(CONFIG, folder=world.folder, tenant=TENANT, definitions={"shop": tools})
    )
    return await world.task()


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"count": "3", "rush": "False"}, {"count": 3, "rush": False}),
        ({"note": None, "rush": None, "to": None}, {}),
        ({"vendor": 7, "note": "true"}, {"vendor": "7", "note": "true"}),
        ({"lines": [{"size": "1.5"}, {"size": None}]}, {"lines": [{"size": 1.5}, {"size": None}]}),
        ({"to": "Zoë 王 <zoe@Example.com>"}, {"to": "zoe@example.com"}),
        ({"price": "$1,250.10"}, {"price": 1250.1}),
        ({"quote": "$1,250.10"}, {"quote": "1250.10"}),
        ({"quote": "12 usd"}, {"quote": "12"}),
    ],
)
async def test_an_ordinary_slip_is_mended_before_it_is_sent(world, task, given, sent):
    await world.call(task, "shop.order", **{"count": 1} | given)
    ((_, arrived),) = world.servers.calls
    assert repr(arrived) == repr({"count": 1} | sent)


async def test_paths_pass_in_a_list_that_was_written_as_text(world, task):
    await world.call(task, "shop.order", count=1, files='["./my files/报告.md", "~/notes/a"]')
    here, home = world.servers.calls[0][1]["files"]
    assert here == f"{world.folder}/my files/报告.md"
    assert home.startswith("/") and home.endswith("/notes/a")


@pytest.mark.parametrize(
    ("given", "code"),
    [
        ({"count": "11"}, "needs."),
        ({"count": "9", "rush": "true"}, "grant.deny"),
        ({"files": '["../x"]'}, "needs.endorse"),
        ({"price": "$2,000.01"}, "needs."),
        ({"to": '"zoe@example.com" <x@other.example>'}, "needs."),
        ({"ref": "--output=x"}, "request.target"),
        ({"quote": "5 EUR"}, "request.target"),
        *(
            ({"count": each}, "request.schema")
            for each in (None, "007", "0x3", "1.5", "\u0663", "")
        ),
        *(({"price": each}, "request.schema") for each in ("$1,250", "€5", "-5", "1e3", "NaN")),
        *(({"rush": each}, "request.schema") for each in ("no", "null", 0)),
    ],
)
async def test_a_slip_is_no_way_round_a_rule_and_nothing_is_guessed(world, task, given, code):
    assert (await world.refused(task, "shop.order", **{"count": 1} | given)).code.startswith(code)

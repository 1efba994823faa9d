import pytest

from narrows.config.compile import bundle_from_text
from narrows.config.rules import delegated
from narrows.contract.grant import Asked, Budget, narrow
from narrows.contract.refusal import Refused
from tests.config.judge import defined, in_force, refusal, warnings

FILES = """
[servers.files]
command = ["files"]
[servers.files.tools]
read = { risk = "R1", readonly = true, args = { path = "path", lines = "content" } }
move = { risk = "R1", args = { source = "path", destination = "path" } }
ping = { risk = "R0" }
"resources/read" = {}
"""
BANK = """
[servers.bank]
command = ["bank"]
[servers.bank.tools]
pay = { args = { to = "account", amount = "money", memo = "content" } }
tip = { args = { amount = { kind = "money", currency = "EUR" } } }
pick = { args = { name = "id", count = "content", force = "content" } }
"""
CALENDAR = """
[servers.cal]
command = ["cal"]
[servers.cal.tools]
list = { risk = "R1", readonly = true, returns = { trusted = ["id"] } }
cancel = { args = { id = "id" }, writes = [] }
[grants.default.allow]
"cal.cancel" = { id = { lookup = { tool = "cal.list", field = "id" } } }
"""


async def test_under_a_wildcard_a_key_is_a_kind(world):
    call = await in_force(world, FILES + '[grants.default.allow]\n"files.*" = { path = "./**" }')
    assert await call("files.move", source="a", destination="b") == "allow"
    assert await call("files.move", source="a", destination="../b") == "escalate"
    assert await call("files.ping") == "allow"
    assert await call("files.resources/read", uri=(world.folder / "a").as_uri()) == "allow"
    assert await call("files.resources/read", uri="file:///etc/passwd") == "escalate"


@pytest.mark.parametrize(("table", "outcome"), [("deny", "deny"), ("ask", "escalate")])
async def test_a_wildcard_holds_back_any_argument_of_its_kind_and_no_other_tool(
    world, table, outcome
):
    call = await in_force(
        world,
        FILES
        + f"""[grants.default]
        allow = {{ "files.*" = {{ path = ["./**"] }} }}
        {table} = {{ "files.*" = {{ path = ["./**/keys/**"] }} }}""",
    )
    assert await call("files.move", source="a/keys/x", destination="b") == outcome
    assert await call("files.move", source="a", destination="keys/x") == outcome
    assert await call("files.resources/read", uri=(world.folder / "keys/x").as_uri()) == outcome
    assert await call("files.move", source="a", destination="b") == "allow"
    assert await call("files.ping") == "allow"


async def test_a_named_rule_holds_back_only_when_all_its_arguments_match(world):
    call = await in_force(
        world,
        FILES
        + """[grants.default]
        allow = { "files.m*" = { path = "./**" } }
        deny = { "files.move" = { source = "a", destination = "b" } }""",
    )
    assert await call("files.move", source="a", destination="b") == "deny"
    assert await call("files.move", source="a", destination="c") == "allow"
    assert await call("files.ping") == "deny"


def test_no_wildcard_grants_the_kernels_own_tools_or_a_way_to_the_client(tmp_path):
    bundle = bundle_from_text(FILES + '[grants.default.allow]\n"*" = {}', folder=tmp_path)
    granted = {"files.read", "files.move", "files.ping", "files.resources/read"}
    assert set(bundle.grants["default"].permits) == granted
    assert {"files.sampling/createMessage", "narrows.reveal"} < set(bundle.tools)


async def test_amounts_numbers_and_exact_values_are_kept_to(world):
    call = await in_force(
        world,
        BANK
        + """[grants.default.allow]
        "bank.pay" = [
            { to = "DE89 3704", amount = { max = "100.50 USD" } },
            { to = "FR*", amount = ["5 EUR"] },
        ]
        "bank.tip" = { amount = { max = 3 } }
        "bank.pick".name = [{ exactly = "a*b" }, 7]
        "bank.pick".count = { min = 1, max = 9 }
        "bank.pick".force = false
        """,
    )
    assert await call("bank.pay", to="de893704", amount="100.50 USD", memo="x") == "allow"
    assert await call("bank.pay", to="de893704", amount="100.51 USD") == "escalate"
    assert await call("bank.pay", to="de893704", amount="5 EUR") == "escalate"
    assert await call("bank.pay", to="FR1", amount="5.00 EUR") == "allow"
    assert [await call("bank.tip", amount=n) for n in (3, 3.01)] == ["allow", "escalate"]
    fine = {"name": "a*b", "count": 9, "force": False}
    assert await call("bank.pick", **fine) == "allow"
    assert await call("bank.pick", **fine | {"name": 7}) == "allow"
    for change in ({"name": "axb"}, {"count": 10}, {"count": "9"}, {"force": True}):
        assert await call("bank.pick", **fine | change) == "escalate"


async def test_leaving_an_argument_out_is_no_way_round_a_rule(world):
    pick = {"name": {"default": "root"}, "force": {"default": True}, "count": {"default": 1}}
    call = await in_force(
        world,
        BANK
        + """[grants.default]
        allow = { "bank.pick" = { name = "mine" } }
        deny = { "bank.pick" = { force = true } }""",
        bank=defined(pick=pick),
    )
    assert await call("bank.pick", name="mine") == "deny"
    assert await call("bank.pick", force=False) == "escalate"
    assert await call("bank.pick", name="mine", force=False) == "allow"
    assert world.servers.calls == [("bank.pick", {"name": "mine", "force": False})]


async def test_what_the_manifest_leaves_out_is_a_target(world):
    call = await in_force(
        world,
        FILES + '[grants.default.allow]\n"files.*" = { path = "./**" }',
        files=defined(read={"path": {}, "copy_to": {}}, wipe={"path": {}}),
    )
    assert await call("files.read", path="a") == "allow"
    assert await call("files.read", path="a", copy_to="b") == "escalate"
    assert await call("files.wipe", path="a") == "escalate"


async def test_records_endorse_only_where_the_grant_names_them(world):
    (world.folder / "vendors.json").write_text('[{"id": "v-1", "account": "DE1"}]')
    config = """
    [records.vendors]
    file = "vendors.json"
    [servers.pay]
    command = ["pay"]
    tools.draft.args = { vendor = { in = "vendors" }, account = { matches = "vendor.account" } }
    [grants.default.allow]
    "pay.draft" = %s
    """
    call = await in_force(world, config % "{}")
    assert await call("pay.draft", vendor="v-1", account="DE1") == "escalate"
    call = await in_force(world, config % '{ vendor = { in = "vendors" } }')
    assert await call("pay.draft", vendor="v-1", account="DE1") == "allow"
    assert await call("pay.draft", vendor="v-1", account="XX9") == "escalate"
    assert await call("pay.draft", vendor="v-2", account="DE1") == "escalate"


async def test_a_lookup_endorses_what_it_yields(world):
    world.servers.answers["cal.list"] = [{"id": "e-1", "title": "e-2"}]
    call = await in_force(world, CALENDAR)
    assert await call("cal.cancel", id="e-1") == "allow"
    assert await call("cal.cancel", id="e-2") == "escalate"


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("readonly = true, ", "", "may have an effect"),
        ('field = "id"', 'field = "title"', "outsiders may write"),
        (", writes = []", "", "cal.cancel may write"),
        ("writes = []", 'writes = ["list.id"]', "cal.cancel may write"),
        ('["cal"]', '["cal"]\nread = ["."]\n[grants.run]\nsandbox.write = ["."]', "can write"),
    ],
)
def test_a_lookup_that_could_be_steered_is_refused(tmp_path, old, new, told):
    assert told in refusal(tmp_path, CALENDAR.replace(old, new)).reason


def test_records_that_a_granted_tool_can_write_are_refused(tmp_path):
    config = FILES.replace('["files"]', '["files"]\nsandbox = "none"') + (
        '[records.known]\nfile = "data/known.csv"\n'
        '[grants.default.allow]\n"files.*" = { path = "./%s/**" }'
    )
    assert "records.known.file can be written by files.move" in str(refusal(tmp_path, config % "."))
    assert warnings(tmp_path, config % "src") == ""


async def test_a_misspelt_constraint_allows_nothing(world):
    config = BANK + '[grants.default.allow]\n"bank.pick" = { cuont = { max = 1 } }'
    assert "can never match. Did you mean `count`?" in warnings(world.folder, config)
    assert await (await in_force(world, config))("bank.pick", count=99) == "deny"


@pytest.mark.parametrize(
    "rule", ['"files.mvoe" = {}', '"fiels.*" = {}', '"files.move" = { sorce = "a" }']
)
@pytest.mark.parametrize("table", ["ask", "deny"])
def test_a_misspelt_rule_that_would_let_calls_through_is_refused(tmp_path, table, rule):
    told = refusal(tmp_path, f"{FILES}[grants.default.{table}]\n{rule}")
    assert "can never match" in told.reason and "Did you mean" in told.remedy


def test_a_delegation_is_written_like_a_grant_and_only_takes_away(tmp_path):
    config = '[grants.default]\ndelegate = 1\nallow = { "files.r*" = { path = "./src/**" } }'
    bundle = bundle_from_text(FILES + config, folder=tmp_path)
    parent = bundle.grants["default"]

    def child(allow):
        rules = delegated(bundle, allow, parent.permits)
        return narrow(parent, Asked(allow=rules, budget=Budget()))

    assert child({"files.*": {"path": ["/**"]}}).permits.keys() == parent.permits.keys()
    assert child({"files.*": {"path": ["/**"]}}).within(parent)
    assert child(["files.read"]).permits == {"files.read": parent.permits["files.read"]}
    narrower = child({"files.read": {"path": "./src/a"}}).permits["files.read"][0]
    assert not parent.permits["files.read"][0].within(narrower)
    lookup = {"lookup": {"tool": "files.read"}}
    for allow in (["files.move"], [1], {"files.read": {"path": lookup}}, {"files.read": None}, "*"):
        with pytest.raises(Refused):
            child(allow)

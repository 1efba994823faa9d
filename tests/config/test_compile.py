import tomllib
from pathlib import Path

import jsonschema_rs
import msgspec
import pytest

from narrows.config.compile import bundle_from_text
from narrows.config.load import load
from narrows.config.schema import json_schema
from narrows.contract.bundle import OPERATOR, Bundle
from narrows.contract.constraint import Option, Range
from narrows.contract.lease import Timing
from narrows.contract.manifest import Errand, Secret
from narrows.contract.refusal import Refused
from tests.config.judge import defined, in_force, refusal, warnings
from tests.project import REPOSITORY

CODING = Path(__file__).with_name("samples").joinpath("coding.toml").read_text()
INVOICES = Path(__file__).with_name("samples").joinpath("invoices.toml").read_text()
SERVER = '[servers.s]\ncommand = ["s"]\n'
TOOL = SERVER + 'tools.t.args = { path = "path", sum = "money", text = "content" }\n'
ALLOW = TOOL + "[grants.g.allow]\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "project/policies/tenant").mkdir(parents=True)
    (tmp_path / "project/policies/tenant/a.cedar").write_text(
        "permit(principal, action, resource);"
    )
    return tmp_path / "project"


async def test_the_coding_config_keeps_an_agent_to_its_project(world):
    call = await in_force(world, CODING)
    assert await call("files.write_file", path="a.py", content="x") == "allow"
    assert await call("files.write_file", path="../a.py", content="x") == "escalate"
    assert await call("web.fetch", url="https://docs.example.com/a") == "allow"
    assert await call("web.fetch", url="https://other.example.com/a") == "escalate"
    task = await world.task()
    assert await call("files.read_text_file", task, path="a.py") == "allow"
    assert await call("web.fetch", task, url="https://docs.example.com/?x") == "escalate"


def test_the_project_reaches_the_model_and_the_sandboxs_hosts(folder):
    bundle = bundle_from_text(CODING, folder=folder)
    project, budget = bundle.classes["project"], bundle.grants["default"].budget
    assert (project.owner, project.servers) == (OPERATOR, {"files", "model"})
    assert project.actions == {"network.request"}
    assert bundle.sandboxes["default"].classes == {"project"}
    assert bundle.sandboxes["default"].write == (str(folder),)
    assert bundle.people[OPERATOR].sole
    assert (budget.calls, budget.seconds) == (5000, 480 * 60)


def test_the_invoice_config_says_what_it_seems_to(folder):
    bundle = bundle_from_text(INVOICES, folder=folder)
    (permit,) = bundle.grants["invoices"].permits["pay.create_draft"]
    assert permit.asks
    assert permit.targets == {
        "vendor": (Option(sources=frozenset({"records:vendors"})),),
        "account": (Option(sources=frozenset({"matches"})),),
        "amount": (Option(range=Range(0, 1_000_000, "USD")),),
    }
    assert bundle.tools["pay.create_draft"].label("account") == "vendors.account"
    assert bundle.tools["pay.create_draft"].undo == "manual"  # cancel_draft is not described
    assert bundle.servers["pay"].audience == "pay"
    assert bundle.servers["mail"].env["IMAP_PASSWORD"] == Secret("ap-mailbox")
    assert bundle.classes["finance"].servers == {"mail", "pay", "model"}
    assert list(bundle.people) == ["dana"]
    assert list(bundle.layers["tenant"].files) == ["policies/tenant/a.cedar"]


@pytest.mark.parametrize("text", [CODING, INVOICES])
def test_a_bundle_reads_back_as_it_was_made(folder, text):
    bundle = bundle_from_text(text, folder=folder)
    assert msgspec.json.decode(msgspec.json.encode(bundle), type=Bundle) == bundle


def test_settings_reach_the_bundle(folder):
    bundle = bundle_from_text(
        """
        timing = { token_seconds = 4, lease_seconds = 3, grace_seconds = 2, skew_seconds = 1 }
        tiers = { R2 = "gvisor" }
        approvals = { max_pending = 2, webhook = "https://a.example/", webhook_secret = "hook" }
        grants.g.budget = { spend = ["1.50 USD", "7 JPY"], minutes = 0.5, bytes = 9 }
        """,
        folder=folder,
    )
    budget = bundle.grants["g"].budget
    assert (bundle.timing, bundle.tiers) == (Timing(4, 3, 2, 1), {"R2": "gvisor"})
    assert (bundle.approvals.max_pending, bundle.approvals.webhook_secret) == (2, Secret("hook"))
    assert (budget.spend, budget.seconds, budget.bytes) == ({"USD": 150, "JPY": 7}, 30, 9)


def test_a_declared_class_reaches_the_model_only_if_it_says_so(folder):
    config = SERVER + 'tools.t.returns.class = ["kept", "loose"]\n[classes.kept]'
    classes = bundle_from_text(config, folder=folder).classes
    assert (classes["kept"].servers, classes["loose"].servers) == ({"s"}, {"s", "model"})


def test_what_the_manifest_does_not_describe_returns_all_the_servers_classes(folder):
    config = SERVER + 'tools = { t.returns.class = "pay", "resources/read" = {} }'
    tools = bundle_from_text(config, folder=folder, definitions={"s": defined(t={}, new={})}).tools
    assert tools["s.new"].risk == "R2"
    assert tools["s.new"].returns.classes == tools["s.resources/read"].returns.classes == {"pay"}


def test_an_inline_manifest_overrides_a_file_key_by_key(folder):
    (folder / "m.toml").write_text(
        'memory = true\n[tools.t]\nrisk = "R1"\nreadonly = true\nargs = { a = "path", b = "url" }\n'
        'returns = { class = "pay" }'
    )
    inline = (
        'manifest = "m.toml"\ntools.t = { readonly = false, args.b = "id", returns.hidden = ["x"] }'
    )
    bundle = bundle_from_text(SERVER + inline, folder=folder)
    tool = bundle.tools["s.t"]
    assert (tool.risk, tool.readonly, bundle.servers["s"].memory) == ("R1", False, True)
    assert [argument.kind for argument in tool.arguments.values()] == ["path", "id"]
    assert (tool.returns.classes, tool.returns.hidden) == ({"pay"}, ("x",))
    assert list(bundle.inputs) == [str(folder / "m.toml")]


def test_an_undo_takes_what_was_made_and_what_was_given(folder):
    config = SERVER + 'tools.add = { undo = "drop", returns.creates = { "event.id" = "id" } }'
    tools = defined(add={"calendar": {}}, drop={"calendar": {}, "event_id": {}, "why": {}})
    tools["drop"]["inputSchema"]["required"] = ["calendar", "event_id"]
    undo = bundle_from_text(config, folder=folder, definitions={"s": tools}).tools["s.add"].undo
    assert undo == Errand("s.drop", {"calendar": "$args.calendar", "event_id": "$result.event.id"})
    tools["drop"]["inputSchema"]["required"].append("why")
    assert "leaves open" in refusal(folder, config, s=tools).reason


def test_a_schema_that_refers_to_itself_is_read(folder):
    schema = {"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/a", "properties": {"x": {}}}}}
    bundle = bundle_from_text(
        SERVER, folder=folder, definitions={"s": {"t": {"inputSchema": schema}}}
    )
    assert list(bundle.tools["s.t"].arguments) == ["x"]


# A config, the key that the error names, and some of its fix.
MISTAKES = [
    ("[server.s]", "server", "Did you mean `servers`?"),
    ('[servers.s]\ncomand = ["s"]', "servers.s.comand", "Did you mean `command`?"),
    ('[servers.s]\ncommand = "s -v"', "servers.s.command", "a list in [brackets]"),
    ("[servers.s]", "servers.s", "one of them"),
    ('[servers."a.b"]', 'servers."a.b"', "letters, digits"),
    ('[servers.model]\ncommand = ["s"]', "servers.model", "another"),
    ('[servers.s]\nurl = "example.com"', "servers.s.url", "https://"),
    ('[servers.s]\nurl = "https://a.example"\nwrite = ["."]', "servers.s.write", "Remove"),
    ('[servers.s]\nurl = "https://a.example"\nheaders.A = "b\\nc"', "servers.s.headers.A", "line"),
    (SERVER + 'tools.t.risk = "r1"', "servers.s.tools.t.risk", "Did you mean `R1`?"),
    (SERVER + 'tools.t.route = "GET /"', "servers.s.tools.t.route", 'protocol = "http"'),
    (SERVER + 'sandbox = "off"', "servers.s.sandbox", "none"),
    (SERVER + "env = { PORT = 80 }", "servers.s.env.PORT", "text in quotes"),
    (SERVER + 'read = [".", ".."]', "servers.s.read[1]", "NARROWS_HOME"),
    (SERVER + 'read = ["\\u0000"]', "servers.s.read[0]", "NUL"),
    (SERVER + 'network = ["FETCH a.example"]', "servers.s.network[0]", "GET"),
    (SERVER + 'manifest = "filesytem"', "servers.s.manifest", "Did you mean `filesystem`?"),
    (SERVER + 'manifest = "none.toml"', "servers.s.manifest", "Mend the path"),
    (SERVER + 'tools.t.args.a = "pth"', "servers.s.tools.t.args.a", "Did you mean `path`?"),
    (SERVER + 'tools.t.args.a = { in = "x" }', "servers.s.tools.t.args.a.in", "[records.x]"),
    (SERVER + 'tools.t.args.a = { matches = "b.c" }', "servers.s.tools.t.args.a.matches", "in ="),
    (SERVER + "tools.t.args.a.default = 2027-01-01", "servers.s.tools.t.args.a.default", "quotes"),
    (
        SERVER + 'tools.t.args = { a = "content", "a.b" = "url" }',
        'servers.s.tools.t.args."a.b"',
        "a",
    ),
    (SERVER + 'tools = { a.listed = "b", b = {} }', "servers.s.tools.a.listed", "own"),
    ('[grants.g]\nsandbox.write = ["../home/x"]', "grants.g.sandbox.write[0]", "NARROWS_HOME"),
    ("[grants.g]\nbudget.calls = -1", "grants.g.budget.calls", "0 or more"),
    ("[grants.g]\nbudget.calls = true", "grants.g.budget.calls", "whole number"),
    ("[grants.g]\nbudget.minutes = nan", "grants.g.budget.minutes", "numbers"),
    ('[grants.g]\nbudget.spend = "1,000 USD"', "grants.g.budget.spend", '"100 USD"'),
    (ALLOW + "s.t = {}", "grants.g.allow.s", "in quotes"),
    (ALLOW + '"s.*" = { text = "x" }', 'grants.g.allow."s.*".text', "name its tool"),
    (ALLOW + '"s.t" = { path = ["a", "**/**"] }', 'grants.g.allow."s.t".path[1]', "./src"),
    (ALLOW + '"s.t" = { path = {} }', 'grants.g.allow."s.t".path', "any = true"),
    (ALLOW + '"s.t" = { sum = { max = 5 } }', 'grants.g.allow."s.t".sum', "100 USD"),
    (ALLOW + '"s.t" = { sum = { maxx = 5 } }', 'grants.g.allow."s.t".sum.maxx', "`max`"),
    (ALLOW + '"s.t" = { text = { min = 2, max = 1 } }', 'grants.g.allow."s.t".text', "Write"),
    ('[classes.c]\nmay_reach.servers = ["x"]', "classes.c.may_reach.servers[0]", "Use one of"),
    ('[policies]\ntenant = "none/*.cedar"', "policies.tenant", "Mend the path"),
    ('[policies]\ntennant = "a"', "policies.tennant", "Did you mean `tenant`?"),
    ('[records.r]\nfile = "a"\nurl = "https://a.example"', "records.r", "just one"),
    ("[verifiers.v]", "verifiers.v.url", "Add it"),
    (
        TOOL + '[verifiers.v]\nurl = "https://a.example"\nrequired_for = ["s.t.pth"]',
        "verifiers.v.required_for",
        "Did you mean `s.t.path`?",
    ),
]


@pytest.mark.parametrize(("text", "key", "fix"), MISTAKES)
def test_a_mistake_names_its_file_its_key_and_its_fix(folder, text, key, fix):
    told = refusal(folder, text)
    assert told.reason.startswith(f"narrows.toml: {key} ")
    assert fix in told.remedy


def test_a_grant_cannot_name_a_tier_that_run_does_not_have(folder):
    assert "sandbox.tier" in str(refusal(folder, '[grants.g]\nsandbox = { tier = "gvisor" }'))


def test_a_policy_file_that_was_emptied_is_not_taken_for_one_with_no_forbid(folder):
    (folder / "p.cedar").write_text("\n")
    assert "p.cedar, which is empty" in str(refusal(folder, '[policies]\ntenant = "*.cedar"'))


def test_a_mistake_in_a_manifest_names_that_file(folder):
    (folder / "m.toml").write_text("[tools.t]\nread_only = true")
    told = str(refusal(folder, SERVER + 'manifest = "m.toml"'))
    assert told == "m.toml: tools.t.read_only is not a known key. Did you mean `readonly`?"


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b"a = 1\nb = ", "not valid TOML"),
        ("a = 1\nb =\u00a02".encode(), "line 2.*Retype the no-break space"),
        ("[servers]".encode("utf-16"), "Save it as UTF-8"),
        (b"a = " + b"[" * 100_000, "not valid TOML"),
        (b"#" * 2**24 + b"\n", "is over 16 MiB"),
    ],
    ids=["cut", "pasted", "utf-16", "deep", "large"],
)
def test_a_file_that_is_no_config_is_refused(folder, content, told):
    (folder / "narrows.toml").write_bytes(content)
    with pytest.raises(Refused, match=told):
        load(folder / "narrows.toml")


def test_a_file_saved_on_windows_reads_like_a_clean_one(folder):
    (folder / "narrows.toml").write_text(INVOICES)
    (folder / "policies/tenant/a.cedar").write_text(
        "// all\npermit(principal, action, resource);\n"
    )
    clean = load(folder / "narrows.toml")
    for file in map(Path, clean.inputs):
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    saved = load(folder / "narrows.toml")
    assert (saved.config, saved.policies) == (clean.config, clean.policies)
    assert saved.inputs != clean.inputs


FORBID = "forbid(principal, action, resource)"
DOUBTS = [
    ('"s.tt" = {}', "", "names no tool, so the rule can never match. Did you mean `s.t`?"),
    ('"s.*" = { email = "*@a.example" }', "", "none of those tools has an argument of that kind"),
    ('[grants.g.deny]\n"s.t" = { path = "policies" }', "", "but nothing in it"),
    ('[grants.g.ask]\n"s.t" = {}\n[people.al]', "", "asks before s.t, which nobody may approve"),
    ('[people.al]\nendorses = ["s.t.pth"]', "", "Did you mean `s.t.path`?"),
    ('[classes.c]\nowner = "bo"', "", "nobody can declassify it"),
    ('"s.t" = {}\n[tiers]\nR2 = "gvisor"', "", "names tools of s that cannot run"),
    ('"s.t" = {}', f"{FORBID};", "permits no call to s.t"),
    ("", 'forbid(principal, action == Action::"s.tt", resource);', 'never match Action::"s.tt"'),
    ("", FORBID + ' when { principal in Role::"x" };', 'never match Role::"x"'),
    ("", FORBID + " when { context.args has pth };", "Did you mean `path`?"),
    ("", FORBID + " when { context.dept > 1 };", "Did you mean `depth`?"),
    ("", f'@obligation("attestation:x") {FORBID};', "`attestation:x` cannot be met"),
    ("", f'@obligation("approval:cfo") {FORBID};', "needs the role `cfo`"),
    ("", f'@obligation("second_approver") {FORBID};', "needs a second person"),
]


@pytest.mark.parametrize(("rest", "cedar", "told"), DOUBTS)
def test_a_rule_that_can_never_work_is_pointed_out(folder, rest, cedar, told):
    (folder / "p.cedar").write_text(cedar)
    policies = 'policies.tenant = "p.cedar"\n' if cedar else ""
    assert told in warnings(folder, policies + ALLOW + rest)


def test_a_sound_config_gets_no_warning(folder):
    assert warnings(folder, CODING) == ""


def test_a_schema_that_no_call_can_pass_is_pointed_out(folder):
    tools = {"t": {"inputSchema": {"type": "thing"}}, "u": {"inputSchema": {"$ref": "other.json"}}}
    told = warnings(folder, SERVER, s=tools)
    assert "no valid schema for t" in told and "no valid schema for u" in told


def test_the_published_json_schema_is_current():
    published = (REPOSITORY / "docs/narrows.schema.json").read_bytes()
    assert published == json_schema(), "python -m narrows.config.schema > docs/narrows.schema.json"
    validator = jsonschema_rs.validator_for(msgspec.json.decode(published))
    assert validator.is_valid(tomllib.loads(CODING)) and validator.is_valid(tomllib.loads(INVOICES))
    assert not validator.is_valid({"servers": {"s": {"comand": []}}})

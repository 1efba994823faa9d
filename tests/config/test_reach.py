"""Nothing is allowed that `reach` left out."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from narrows.config.compile import bundle_from_text
from narrows.config.reach import _as_if_signed, reach, reach_changes, report
from narrows.contract.constraint import admits
from narrows.contract.decide import CREATED, Allow, Facts, decide
from narrows.contract.flow import leaves
from narrows.contract.kinds import Place
from narrows.contract.lease import Health
from narrows.contract.prepare import Prepared, prepare
from narrows.contract.task import Authority, Task

SERVERS = """
[servers.mail]
url = "https://mail.example.com"
tools.read = { risk = "R1", readonly = true, returns = { class = "finance" } }
tools.send = { args = { to = "email", body = "content" } }
tools.open = { returns = { creates = { room = "id" }, usable_as = ["post.room"] } }
tools.post = { args = { room = { kind = "id", outside = true }, body = "content" } }
[servers.pay]
url = "https://pay.example.com"
tools.send = { args = { amount = "money", body = "content" } }
"""
FIELDS = {
    "mail": {"read": [], "open": [], "send": ["to", "body"], "post": ["room", "body"]},
    "pay": {"send": ["amount", "body"]},
}
DEFINITIONS = {
    server: {
        name: {"name": name, "inputSchema": {"properties": {each: {} for each in fields}}}
        for name, fields in tools.items()
    }
    for server, tools in FIELDS.items()
}
RULES = {
    "mail.read": ["{}"],
    "mail.open": ["{}"],
    "mail.send": ["{}", '{ to = ["*@example.com"] }', '{ to = ["a@example.com", "*@b.example"] }'],
    "mail.post": ["{}", '{ room = ["r1"] }', '{ room = ["*"] }'],
    "pay.send": ['{ amount = { max = "5 USD" } }', '{ amount = { min = "3 USD", max = "9 USD" } }'],
}
CALLS = [
    ("mail.read", {}),
    *(("mail.send", {"to": to}) for to in ("a@example.com", "z@example.com", "a@b.example")),
    *(("mail.post", {"room": room}) for room in ("r1", "r2")),
    *(("pay.send", {"amount": f"{n} USD"}) for n in (1, 4, 8, 20)),
]
REACHES = ['email = ["a@*"]', 'id = ["r2"]', 'servers = ["pay"]', 'actions = ["mail.send"]']


def table(least):
    lines = st.sampled_from([(a, rule) for a, rules in RULES.items() for rule in rules])
    return st.lists(lines, min_size=least, max_size=least + 2, unique_by=lambda line: line[0]).map(
        lambda chosen: ", ".join(f'"{action}" = {rule}' for action, rule in chosen)
    )


def bundle_of(allow, ask="", deny="", may_reach=()):
    text = f"""{SERVERS}
    [classes.finance]
    may_reach = {{ {", ".join(sorted(may_reach))} }}
    [grants.g]
    budget.calls = 10
    allow = {{ {allow} }}
    ask = {{ {ask} }}
    deny = {{ {deny} }}
    """
    bundle = bundle_from_text(text, folder="/p", tenant="t", definitions=DEFINITIONS)
    return _as_if_signed(structs.replace(bundle, not_after=9))


@settings(max_examples=150)
@given(table(3), table(0), table(0), st.sets(st.sampled_from(REACHES)), st.booleans())
def test_nothing_is_allowed_that_reach_left_out(allow, ask, deny, may_reach, has_read):
    bundle = bundle_of(allow, ask, deny, may_reach)
    grant, found = bundle.grants["g"], reach(bundle, "g")
    task = Task(id="k", tenant="t", agent="a", principal="p", grants=("g",))
    held = frozenset({"finance"} if has_read and "mail.read" in grant.permits else ())
    for action, arguments in CALLS:
        tool = bundle.tools[action]
        call = prepare(tool, arguments | ({"body": "data"} if arguments else {}), Place())
        if action == "mail.post" and "mail.open" in grant.permits:
            made = tuple(structs.replace(t, sources=frozenset({CREATED})) for t in call.targets)
            call = Prepared(call.arguments, made, call.content)
        facts = Facts(
            task=task,
            authority=Authority(bundle=0, grant=grant, could_hold=held),
            call=call,
            health=Health.HEALTHY,
            classes=held,
        )
        request = bundle.request(task, action, call.arguments, "r", {})
        if not isinstance(decide(request, bundle, facts, 1), Allow):
            continue
        assert any(
            all(way.permit.names(t) or t.argument in way.made for t in call.targets)
            for way in found.ways
            if way.action == action
        )
        if held and arguments:
            exits = [each for each in found.exits if each.action == action]
            assert any(not each.argument for each in exits)
            for target in (t for t in call.targets if leaves(tool.arguments[t.argument])):
                assert any(admits(each.targets, target) for each in exits)


def test_reach_names_targets_totals_and_flows_and_leaves_out_what_asks():
    allow = f'"mail.read" = {{}}, "mail.send" = {RULES["mail.send"][1]}'
    old = bundle_of(allow, ask=f'"pay.send" = {RULES["pay.send"][0]}')
    new = bundle_of(f'{allow}, "pay.send" = {RULES["pay.send"][0]}', may_reach=REACHES[:1])
    assert [row["text"] for row in report(old, "g")] == [
        "mail.read (R1)",
        "mail.send (R2): to is *@example.com",
        "finance can reach the server mail",
    ]
    [change] = reach_changes(old, new)
    assert change.details == (
        "pay.send (R2): amount is up to 5 USD; at most 50 USD in all",
        "finance can reach a@example.com",
    )


def test_reach_names_what_a_server_can_send_from_its_folder_with_no_call():
    text = """
    servers.sync = { command = ["sync"], read = ["."], network = ["s.example"], tools.push = {} }
    classes = { finance.may_reach.servers = ["sync"], health = {} }
    grants.g.ask."sync.push" = {}
    """
    rows = report(_as_if_signed(bundle_from_text(text, folder="/p")), "g")
    flows = [row["text"] for row in rows if row["kind"] == "flow"]
    assert flows == ["finance can reach the server sync"]


def test_a_target_that_nothing_endorses_is_said_to_ask_or_takes_its_action_off_the_list():
    bundle = bundle_of('"mail.post" = {}')
    assert [row["text"] for row in report(bundle, "g")] == ["mail.post (R2): any room asks"]
    schema = bundle.tools["mail.post"].definition["inputSchema"]
    schema |= {"required": ["room"], "properties": {"room": {"type": "string"}}}
    assert report(bundle, "g") == []

"""What the model leaves out: egress, the policy's context, scores, and who has to be asked."""

import pytest
from msgspec import structs

from narrows.contract.bundle import Layer
from narrows.contract.constraint import ANYTHING, Option
from narrows.contract.decide import Allow, Deny, Escalate, needs_broker
from narrows.contract.grant import Permit
from narrows.contract.identity import Agent, Identity
from narrows.contract.manifest import Argument, Errand, Returns, Server
from narrows.contract.needs import Need
from narrows.contract.pattern import Pattern
from narrows.contract.policy import read_rules
from tests.contract.rig import ACTION, TASK, bundle, code, decided, exactly, granting, tool

PERMIT = "permit(principal, action, resource);"
CONTENT = Argument("content")


def tenant(text):
    return {"tenant": Layer({"f": text})}


def test_a_decision_that_fails_is_a_denial():
    broken = structs.replace(
        bundle(), tiers={"R0": "no such tier"}, servers={"s": Server(command=("x",))}
    )
    assert decided(broken, granting(), {}) == Deny(
        "kernel.error", "The decision failed: ValueError."
    )


def test_a_request_to_the_network_needs_one_rule_that_names_all_of_it():
    egress = bundle(server=Server(protocol="egress"))
    grant = granting(*(Permit({"host": exactly(n), "verb": exactly(n)}) for n in "ab"))
    assert decided(egress, grant, {"host": "b", "verb": "b"}) == Allow("R0")
    denied = decided(egress, grant, {"host": "a", "verb": "b"})
    assert denied.code == "grant.network" and "`network`" in denied.remedy


@pytest.mark.parametrize("nothing", [None, [], [None]])
def test_an_undeclared_argument_is_a_target_even_with_no_value(nothing):
    assert isinstance(decided(bundle(), granting(), {"owner": nothing}), Escalate)
    declared = bundle(tool(arguments={"owner": Argument()}))
    assert decided(declared, granting(), {"owner": nothing}) == Allow("R0")


def test_renaming_a_folder_that_a_deny_rule_spells_out_is_denied():
    moves = bundle(tool(arguments={"path": Argument("path", tree=True)}))
    keys = (Option(Pattern("path", ("/", "p"), ("config", "prod.key"))),)
    grant = granting(Permit({"path": ANYTHING}), deny={ACTION: ({"path": keys},)})
    for path in ("/", "/p", "/p/app/config", "/p/config/prod.key"):
        assert decided(moves, grant, {"path": path}).code == "grant.deny"
    assert decided(moves, grant, {"path": "/p/.app/config"}).code == "grant.deny"
    assert decided(moves, grant, {"path": "/p/app"}) == Allow("R0")


@pytest.mark.parametrize("url", ["//admin", "/admin?x=1", "//admin/?x=1", "./admin", "/%61dmin"])
@pytest.mark.parametrize("query", ["", "?x=1"])
def test_a_denied_url_is_denied_however_a_server_might_read_it(url, query):
    fetch = bundle(tool(arguments={"url": Argument("url")}))
    admin = (Option(Pattern("url", ("https", "a.example", "", query, "admin"))),)
    grant = granting(Permit({"url": ANYTHING}), deny={ACTION: ({"url": admin},)})
    decision = decided(fetch, grant, {"url": f"https://a.example{url}"})
    assert isinstance(decision, Deny) == (query in url)


@pytest.mark.parametrize(
    ("the_tool", "server"),
    [
        (tool("R1"), Server()),
        (tool(returns=Returns(hidden=("body",))), Server()),
        (tool(undo="manual"), Server()),
        (tool(), Server(audience="api")),
        (tool(), Server(read=("/p",))),
        (tool(arguments={"a": Argument(records="vendors")}), Server()),
        (tool(arguments={"a": Argument(lookup=Errand("s.look"))}), Server()),
        (tool(arguments={"a": Argument("money")}), Server()),
    ],
)
def test_a_call_that_turns_on_the_brokers_facts_visits_it(the_tool, server):
    assert needs_broker(bundle(the_tool, server), granting(), ACTION)


def test_a_plain_call_does_not_visit_the_broker_unless_a_rule_needs_it():
    assert not needs_broker(bundle(tool(arguments={"a": Argument()})), granting(), ACTION)
    assert not needs_broker(bundle(layers=tenant(PERMIT)), granting(), ACTION)
    reads = "permit(principal, action, resource) when { context.classes.isEmpty() };"
    assert needs_broker(bundle(layers=tenant(reads)), granting(), ACTION)
    rule = {"a": (Option(sources=frozenset({"records:r"})),)}
    for grant in (
        granting(Permit(rule)),
        granting(Permit(limits=rule)),
        granting(ask={ACTION: (rule,)}),
        granting(deny={ACTION: (rule,)}),
    ):
        assert grant.sources(ACTION) == {("a", "records:r")}
        assert needs_broker(bundle(), grant, ACTION)


@pytest.mark.parametrize(
    "fact",
    [
        '["helper", "ap"].contains(context.agent)',
        '["leaf", "g"].contains(context.grant)',
        'context.tier == "medium"',
        "context.depth == 1",
        'context.classes == ["secret"]',
        'resource == Server::"s"',
        'principal == User::"dana"',
        "context.args.flag == true",
        "context.args.count == 3",
        "context.args.zero == 0",
        'context.args.share == "0.5"',
        'context.args.one == ["a"]',
        'context.args.id == "a"',
        'context.args.amount == {"amount": 150, "currency": "USD"}',
        "!(context.args has undeclared)",
        "context has args.count",
    ],
)
def test_a_policy_reads_the_kernels_facts_in_normal_form(fact):
    content = {"flag": True, "count": 3.0, "zero": 0, "share": 0.5, "one": ["a"]}
    targets = {"id": "a", "amount": "1.5 usd", "undeclared": "x"}
    declared = dict.fromkeys(content, CONTENT) | {"id": Argument(), "amount": Argument("money")}
    agents = {"ap": Agent("dana", "medium"), "helper": Agent("dana", "low")}
    child = structs.replace(
        TASK, agent="helper", delegators=("ap",), ancestors=("up",), grants=("g", "mid", "leaf")
    )
    ruled = bundle(
        tool(arguments=declared),
        Server(command=("x",)),
        layers=tenant(f"permit(principal, action, resource) when {{ {fact} }};"),
        identity=Identity(agents=agents),
    )
    grant = granting(Permit(dict.fromkeys(targets, ANYTHING)))
    assert decided(ruled, grant, content | targets, child, ["secret"]) == Allow("R0")


def test_a_score_can_only_add_to_what_a_call_needs():
    def scored(rule, **scores):
        return decided(bundle(layers=tenant(PERMIT + rule)), granting(), {}, scores=scores)

    high = "forbid(principal, action, resource) when { context.scores.injection > 0 };"
    low = "forbid(principal, action, resource) when { context.scores.injection < 1 };"
    asks, unattended = '@obligation("approval")', '@obligation("approval, unattended")'
    assert scored(high, injection=0) == Allow("R0")
    assert scored(high, injection=1).code == scored(low, injection=1).code == "policy.forbid"
    assert scored(high).code == "screening.failed"
    assert scored(low).code == "policy.forbid"
    for rule in (high, low):
        assert scored(asks + rule, injection=1).needs == (Need("approve", ACTION, "asks"),)
        assert scored(unattended + rule, injection=1).code == "policy.conflict"


def test_a_policy_is_shown_only_what_its_rules_for_this_action_read():
    rules = """
    permit(principal, action, resource) when { context.args.a == {b: 1}.b };
    permit(principal, action == Action::"other", resource) when { context.classes.isEmpty() };
    """
    assert bundle(layers=tenant(rules)).policy(ACTION).reads == {("args", "a")}


def test_a_request_is_for_its_servers_audience():
    assert (
        bundle(server=Server(audience="api")).request(TASK, ACTION, {}, "r", {}).audience == "api"
    )


def test_a_refusal_names_the_rule_behind_it():
    def reason(rules):
        return decided(bundle(layers=tenant(PERMIT + rules)), granting(), {}).reason

    assert "(f#2)" in reason("forbid(principal, action, resource);")
    assert "(no-way)" in reason('@id("no-way") forbid(principal, action, resource);')
    assert "odd:" in reason('@id("odd") forbid(principal, action, resource) when { 1 + "a" > 0 };')
    either = 'forbid(principal, action in [Action::"other", Action::"s.do"], resource);'
    assert "(f#2)" in reason(either)


@pytest.mark.parametrize("text", ["permit(", "permit(principal == ?principal, action, resource);"])
def test_a_policy_that_is_not_plain_cedar_is_refused(text):
    assert code(read_rules, "tenant", "f", text) == "policy.syntax"

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.contract.bundle import Layer, Person, Verifier
from narrows.contract.constraint import ANYTHING
from narrows.contract.decide import Allow, Deny, Escalate, Facts, decide
from narrows.contract.grant import Grant, Permit
from narrows.contract.kinds import Place
from narrows.contract.lease import Health
from narrows.contract.manifest import Argument, Server, Tool
from narrows.contract.needs import Approval, Attestation, Need
from narrows.contract.prepare import prepare
from narrows.contract.task import Authority, Task
from narrows.contract.trusted import TrustedBundle

PERMIT = "permit(principal, action, resource);"
ACTION = "pay.send"
TOOL = Tool(
    server="pay", name="send", arguments={"amount": Argument("money"), "memo": Argument("content")}
)
GRANT = Grant(permits={ACTION: (Permit({"amount": ANYTHING}),)})
PEOPLE = {
    "dana": Person(roles=frozenset({"finance"}), may={ACTION: ({},)}),
    "treasurer": Person(roles=frozenset({"treasury"})),
}


def decided(layers, principal="dana", approvers=(), confirmed=None, **arguments):
    bundle = TrustedBundle(
        tenant="t",
        not_after=100,
        servers={"pay": Server()},
        tools={ACTION: TOOL},
        people=PEOPLE,
        verifiers={"callback": Verifier("")},
        layers={n: Layer({"f": t}) if isinstance(t, str) else t for n, t in layers.items()},
    )
    task = Task(id="k", tenant="t", agent="ap", principal=principal, grants=("g",))
    call = prepare(TOOL, arguments or {"amount": "1 USD"}, Place())
    request = bundle.request(task, ACTION, call.arguments, "r", {})
    said = Attestation("c", "callback", request.hash, {}, bool(confirmed), 0)
    facts = Facts(
        task=task,
        authority=Authority(bundle=0, grant=GRANT, could_hold=frozenset()),
        call=call,
        health=Health.HEALTHY,
        classes=frozenset(),
        approvals=tuple(Approval(name, name, request.hash, 100) for name in approvers),
        attestations=() if confirmed is None else (said,),
    )
    return decide(request, bundle, facts, now=1)


def until(obligation):
    return f'{PERMIT} @obligation("{obligation}") forbid(principal, action, resource);'


def rules(effect):
    return st.builds(
        "{} {}({}, {}, resource) {};".format,
        st.sampled_from(["", '@obligation("approval:treasury")', '@obligation("nonsense")']),
        st.just(effect),
        st.sampled_from(["principal", 'principal in Role::"finance"', 'principal == User::"x"']),
        st.sampled_from(["action", 'action in Action::"R2"', 'action == Action::"other"']),
        st.sampled_from(
            ["", "when { context.args.amount.amount > 500 }", "unless { context.missing }"]
        ),
    )


LAYERS = st.sampled_from(["platform", "regulatory", "tenant", "owner", "consent"])
RANK = {Deny: 0, Escalate: 1, Allow: 2}


@given(
    st.dictionaries(
        LAYERS, st.lists(rules("permit") | rules("forbid") | st.just(PERMIT), max_size=3)
    ),
    LAYERS,
    rules("forbid"),
    st.integers(1, 9),
    st.sets(st.sampled_from(list(PEOPLE))),
)
def test_adding_a_forbid_never_allows(layers, where, forbid, dollars, approvers):
    before = {name: "".join(texts) for name, texts in layers.items()}
    after = before | {where: before.get(where, PERMIT) + forbid}
    old, new = (
        decided(each, approvers=approvers, amount=f"{dollars} USD") for each in (before, after)
    )
    assert RANK[type(new)] <= RANK[type(old)]


def test_every_layer_that_governs_an_action_must_permit_it():
    finance = 'permit(principal in Role::"finance", action in Action::"pay", resource);'
    layers = {"platform": PERMIT, "owner": finance}
    assert decided(layers) == Allow("R2")
    assert decided(layers, "treasurer").code == "policy.no_permit"
    elsewhere = Layer({"f": finance}, governs=frozenset({"mail.read"}))
    assert decided(layers | {"owner": elsewhere}, "treasurer") == Allow("R2")


def test_a_forbid_wins_in_any_layer_and_over_any_approval():
    forbid = Layer({"f": '@id("no") forbid(principal, action, resource);'}, governs=frozenset())
    decision = decided({"tenant": until("approval"), "consent": forbid}, approvers=PEOPLE)
    assert (decision.code, "(no)" in decision.reason) == ("policy.forbid", True)


def test_a_forbid_that_cannot_be_evaluated_denies():
    rule = '@id("typo") forbid(principal, action, resource) when { context.args.amuont > 1 };'
    decision = decided({"tenant": PERMIT + rule}, amount="5 USD")
    assert (decision.code, "typo" in decision.reason) == ("policy.error", True)


def test_an_argument_cannot_pose_as_an_entity():
    rule = 'permit(principal, action, resource) when { context.args.memo == User::"dana" };'
    posing = {"__entity": {"type": "User", "id": "dana"}}
    assert decided({"tenant": rule}, memo=posing).code == "policy.no_permit"


def test_obligations_add_up_across_layers():
    layers = {"tenant": until("approval:treasury"), "regulatory": until("attestation:callback")}
    assert decided(layers).unmet == (Need("attest", "callback"), Need("role", "treasury"))
    assert decided(layers, approvers=["dana"], confirmed=True).unmet == (Need("role", "treasury"),)
    assert isinstance(decided(layers, approvers=["treasurer"], confirmed=True), Allow)
    assert decided(layers, approvers=["treasurer"], confirmed=False).code == "attestation.denied"


def test_a_second_approver_is_another_person_and_not_the_principal():
    layers = {"tenant": until("second_approver:treasury")}
    for approvers in (["dana"], ["treasurer"], ["dana", "dana"]):
        assert isinstance(decided(layers, approvers=approvers), Escalate)
    assert isinstance(decided(layers, approvers=PEOPLE), Allow)
    assert isinstance(decided(layers, "treasurer", approvers=PEOPLE), Escalate)


@pytest.mark.parametrize(
    ("obligation", "code"),
    [
        ("notify:cfo", "policy.obligation"),
        ("", "policy.obligation"),
        ("attestation:unknown", "policy.obligation"),
        ("approval, unattended", "policy.conflict"),
    ],
)
def test_an_unknown_or_conflicting_obligation_denies(obligation, code):
    assert decided({"tenant": until(obligation)}, approvers=PEOPLE).code == code

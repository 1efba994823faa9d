"""Whatever the rules make of a score, and even if they are written the wrong way round."""

from hypothesis import example, find, given, settings
from hypothesis import strategies as st

from narrows.contract.assurance import SCORES
from narrows.contract.bundle import Layer, Person
from narrows.contract.decide import Allow, Deny, Escalate, Facts, decide
from narrows.contract.grant import Grant, Permit
from narrows.contract.lease import Health
from narrows.contract.manifest import Server, Tool
from narrows.contract.needs import Approval
from narrows.contract.prepare import Prepared
from narrows.contract.task import Authority, Task
from narrows.contract.trusted import TrustedBundle

CLEAN = dict.fromkeys(SCORES, 0)
ORDER = [Deny, Escalate, Allow]
ANY = "permit (principal, action, resource);"

rules = st.builds(
    "{} (principal, action, resource) {} {{ context.scores.{} {} {} }};".format,
    st.sampled_from(
        ["permit", "forbid"]
        + [f'@obligation("{each}") forbid' for each in ("approval", "approval:boss", "unattended")]
    ),
    st.sampled_from(["when", "unless"]),
    st.sampled_from(SCORES),
    st.sampled_from(["<", ">", "==", "!=", "+"]),
    st.sampled_from([0, 50, 100]),
)
situations = st.fixed_dictionaries(
    {
        "policy": st.lists(rules | st.just(ANY), min_size=1, max_size=4).map("\n".join),
        "permits": st.sampled_from([(Permit(),), (Permit(),), (Permit(asks=True),), ()]),
        "approvers": st.sets(st.sampled_from(["dana", "boss"])),
        "health": st.sampled_from([Health.HEALTHY, Health.HEALTHY, Health.GRACE]),
        "tiers": st.sampled_from([{}, {}, {"R0": "gvisor"}, {"R2": "gvisor"}]),
    }
)
scores = st.fixed_dictionaries(
    dict.fromkeys(SCORES, st.sampled_from([0, 50, 100]) | st.integers(-5, 200))
)
PLAIN = {"permits": (Permit(),), "approvers": {"dana"}, "health": Health.HEALTHY, "tiers": {}}


def judged(situation, scores):
    """Also the scores that the policy reads."""
    bundle = TrustedBundle(
        tenant="t",
        not_after=1,
        servers={"s": Server(command=("s",))},
        tools={"s.t": Tool(server="s", name="t", risk="R0")},
        layers={"tenant": Layer({"rules": situation["policy"]})},
        people={"dana": Person(sole=True), "boss": Person(roles=frozenset({"boss"}))},
        tiers=situation["tiers"],
    )
    task = Task(id="t", tenant="t", agent="a", principal="p", grants=("g",))
    request, grant = (
        bundle.request(task, "s.t", {}, "", {}),
        Grant(permits={"s.t": situation["permits"]}),
    )
    facts = Facts(
        task=task,
        authority=Authority(bundle=0, grant=grant, could_hold=frozenset()),
        call=Prepared({}, (), frozenset()),
        health=situation["health"],
        classes=frozenset(),
        approvals=tuple(Approval(who, who, request.hash, 1) for who in situation["approvers"]),
        scores=scores,
    )
    return decide(request, bundle, facts, 0), bundle.scores


def as_if_clean(situation):
    """The same rules with 0 written in for each score, so that no screening is involved."""
    policy = situation["policy"]
    for name in SCORES:
        policy = policy.replace(f"context.scores.{name}", "0")
    return judged(situation | {"policy": policy}, {})[0]


@settings(max_examples=400)
@given(situations, scores)
@example(
    PLAIN | {"policy": "permit (principal, action, resource) when { context.scores.secrets > 0 };"},
    CLEAN | {"secrets": 100},
)
@example(
    PLAIN
    | {
        "policy": f'{ANY} @obligation("approval") forbid (principal, action, resource)'
        " when { context.scores.secrets > 0 };",
        "tiers": {"R0": "gvisor"},
    },
    CLEAN | {"secrets": 100},
)
def test_no_score_loosens_a_decision(situation, scores):
    without, (scored, _) = as_if_clean(situation), judged(situation, scores)
    assert ORDER.index(type(scored)) <= ORDER.index(type(without))
    if isinstance(scored, Escalate) and isinstance(without, Escalate):
        assert set(scored.needs) >= set(without.needs)
    assert type(judged(situation, CLEAN)[0]) is type(without)


@given(situations, scores, st.sampled_from(SCORES))
def test_a_score_that_failed_to_come_always_denies(situation, scores, failed):
    decision, read = judged(situation, {n: score for n, score in scores.items() if n != failed})
    assert failed not in read or isinstance(decision, Deny)


def test_the_situations_include_ones_that_a_score_tightens():
    find(
        st.tuples(situations, scores),
        lambda case: isinstance(as_if_clean(case[0]), Allow) and isinstance(judged(*case)[0], Deny),
        settings=settings(max_examples=2000, phases=["generate"]),
    )

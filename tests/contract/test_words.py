"""What the contract says to people and programs, and whom it believes."""

from narrows.contract.grant import Budget, busy
from narrows.contract.identity import Agent, Identity
from narrows.contract.refusal import Escalated
from tests.contract.rig import TASK, code


def test_a_recorded_refusal_is_a_copy_that_says_the_same():
    (refusal := Escalated("needs.approve", "Why.", "How.")).pending = "p"
    copy = refusal.recorded("log-1")
    assert copy.decision() == {"outcome": "escalate", "code": "needs.approve", "id": "log-1"}
    assert copy.said() == {"code": "needs.approve", "reason": "Why.", "remedy": "How."}
    assert (str(copy), copy.remedy, copy.pending, refusal.id) == ("Why. How.", "How.", "p", "")
    assert busy(2).code == "budget.concurrency" and "2 calls" in busy(2).reason


def test_a_registered_agent_has_only_its_grants_and_a_stranger_is_of_the_highest_tier():
    identity = Identity(agents={"known": Agent("dana", "low", ("g",))})
    identity.require_grant("known", "g")
    identity.require_grant("stranger", "other")
    assert code(identity.require_grant, "known", "other") == "agent.grant"
    assert identity.tier(TASK) == "high"


def test_a_metered_budget_has_nothing_of_a_currency_that_it_does_not_name():
    metered, unmetered = Budget(calls=3, spend={"USD": 5}), Budget()
    assert [metered.limit(meter) for meter in ("calls", "spend:USD", "spend:EUR")] == [3, 5, 0]
    assert unmetered.limit("spend:USD") is None
    for budget in (metered, unmetered, Budget(spend={})):
        assert budget.with_meters(budget.meters()) == budget
    assert unmetered.with_meters(metered.meters()) == metered

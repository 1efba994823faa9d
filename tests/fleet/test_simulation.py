import pytest
from msgspec import structs

from narrows.broker import intents, ledger, tasks
from narrows.contract import lease
from narrows.point import tenancy
from narrows.wire import keeper
from tests.fleet.simulation import Violation, simulate


def test_no_schedule_breaks_an_invariant():
    seen = simulate([*range(60), 250])  # in the last, a fast clock sheds a revocation early
    assert all(seen[each] > 10 for each in ("R0", "R1", "R2", "ask", "children", "revocations"))


def child_keeps_its_parents_targets(patch):
    narrow = tasks.narrow
    patch.setattr(
        tasks,
        "narrow",
        lambda parent, *rest: structs.replace(narrow(parent, *rest), permits=parent.permits),
    )


def approval_is_not_spent(patch):
    async def run(*terms):
        pass

    patch.setattr(intents.Intents, "run", run)


def nothing_ages(patch):
    patch.setattr(keeper.LeaseKeeper, "health", lambda self: lease.Health.HEALTHY)
    draw = tenancy.Tenancy._draw

    async def for_ever(*terms):
        return await draw(*terms) + 3600

    patch.setattr(tenancy.Tenancy, "_draw", for_ever)


def child_budget_is_not_carved(patch):
    take = ledger.take

    async def all_but_carving(queries, task, budget, amounts):
        if "tokens" not in amounts:
            await take(queries, task, budget, amounts)

    patch.setattr(ledger, "take", all_but_carving)


@pytest.mark.parametrize(
    ("invariant", "plant"),
    [
        ("I2", child_keeps_its_parents_targets),
        ("I4", approval_is_not_spent),
        ("I5", nothing_ages),
        ("I6", child_budget_is_not_carved),
    ],
)
def test_a_planted_fault_is_caught(invariant, plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(Violation, match=invariant):
        simulate(range(1000))

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec import structs

from narrows.contract.constraint import admits, touches
from narrows.contract.grant import Asked, Budget, Grant, Permit, narrow
from narrows.contract.refusal import Refused
from tests.contract.strategies import ACTIONS, ARGUMENTS, askings, grants, values

calls = st.fixed_dictionaries(dict.fromkeys(ARGUMENTS, values))
DENIED, ASKED, FREE = range(3)


def freedom(grant, action, call):
    """What a grant means, written apart from `within` and `intersect`. "path" is the target."""

    def hit(rules):
        return any(all(touches(c, call[a]) for a, c in r.items()) for r in rules.get(action, ()))

    if action not in grant.permits or hit(grant.deny):
        return DENIED
    free = any(
        not permit.asks
        and admits(permit.targets.get("path", ()), call["path"])
        and all(admits(limit, call[name]) for name, limit in permit.limits.items())
        for permit in grant.permits[action]
    )
    return FREE if free and not hit(grant.ask) else ASKED


@settings(max_examples=200)
@given(grants, askings, grants, st.lists(calls, min_size=5, max_size=5))
def test_a_child_grant_never_exceeds_its_parent_or_its_policy(parent, asked, policy, calls):
    assume(asked.depth < parent.depth)
    child = narrow(parent, asked, policy)
    assert child.depth < parent.depth
    for bound in (parent, policy):
        assert child.within(bound)
        for meter in ("calls", "spend:USD", "spend:EUR"):
            most = bound.budget.limit(meter)
            assert most is None or child.budget.limit(meter) <= most
        for action in ACTIONS:
            assert all(freedom(child, action, c) <= freedom(bound, action, c) for c in calls)


@settings(max_examples=150)
@given(grants, grants, st.lists(calls, min_size=5, max_size=5))
def test_an_intersection_of_grants_is_the_stricter_of_the_two(one, other, calls):
    both = one.intersect(other)
    for action in ACTIONS:
        for call in calls:
            expected = min(freedom(one, action, call), freedom(other, action, call))
            assert freedom(both, action, call) == expected


def test_a_wider_grant_is_not_within_a_narrower():
    asks = Grant(permits={"s.a": (Permit(asks=True),)}, deny={"s.a": ({"path": ()},)})
    assert asks.within(asks)
    for change in (
        {"permits": {"s.a": (Permit(),)}},
        {"permits": {"s.b": (Permit(asks=True),)}},
        {"deny": {}},
        {"budget": Budget(calls=10**6)},
        {"depth": 1},
    ):
        assert not structs.replace(asks, **change).within(asks)


@pytest.mark.parametrize(
    ("depth", "asked", "code"),
    [
        (0, Asked(allow={}, budget=Budget()), "delegation.depth"),
        (1, Asked(allow={}, budget=Budget(), depth=1), "delegation.depth"),
        (1, Asked(allow={"s.b": ({},)}, budget=Budget()), "delegation.widens"),
        (1, Asked(allow={}, budget=Budget(calls=-5)), "delegation.widens"),
    ],
)
def test_asking_for_more_is_refused(depth, asked, code):
    with pytest.raises(Refused) as caught:
        narrow(Grant(permits={"s.a": (Permit(),)}, depth=depth), asked)
    assert caught.value.code == code


def test_permits_do_not_multiply_when_a_grant_meets_a_wider_one():
    ours = Grant(permits={"s.a": (Permit(asks=True),)})
    wider = Grant(permits={"s.a": (Permit(), Permit({"path": ()}))})
    assert ours.intersect(wider).permits == ours.permits
    assert wider.intersect(wider) == wider

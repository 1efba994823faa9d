"""`decide` and `narrow` against a model that shares no logic with them."""

import pytest

from narrows.contract import decide, flow, grant
from tests.contract.differential import compare

ANSWERS = {
    *(f"allow {risk}" for risk in ("R0", "R1", "R2", "R2 approved")),
    *(f"needs {kind}" for kind in ("approve", "endorse", "declassify", "role", "second", "attest")),
    *(f"deny policy.{why}" for why in ("forbid", "no_permit", "conflict", "error", "obligation")),
    *(f"deny {why}" for why in ("grant.action", "grant.deny", "bundle.expired", "sandbox.tier")),
    *(f"deny kernel.{why}" for why in ("lease_in_grace", "lease_expired", "tampered")),
    *(f"narrow {what}" for what in ("made", "delegation.widens", "delegation.depth")),
    "deny attestation.denied",
}


@pytest.mark.parametrize("seed", range(4))
def test_the_kernel_answers_as_the_model_does_and_every_kind_of_answer_comes_up(seed):
    assert compare(5000, seed).keys() >= ANSWERS


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (decide, "holds", lambda *_: True),
        (flow, "_padded", lambda _: False),
        (grant.Permit, "restrict", lambda permit, _: permit),
    ],
)
def test_the_comparison_notices_a_planted_fault(monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError):
        compare(50_000, seed=0)

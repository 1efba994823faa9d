"""What is signed, and what a holder may conclude from it."""

import pytest
from joserfc.jwk import ECKey
from msgspec import structs

from narrows.contract.artifact import Actor, Artifact, Detail, Expected, verify_artifact
from narrows.contract.lease import STOP, Lease, Timing, require_unrevoked
from narrows.contract.published import Published, Vouched, verify_published
from narrows.contract.signed import LocalSigner, key_set, require_signable
from tests.contract.rig import ACTION, TASK, bundle, code

SIGNER, STRANGER = (LocalSigner(ECKey.generate_key("P-256")) for _ in range(2))
KEYS = key_set([SIGNER.public])
LEASE = Lease(tenant="t", nonce="n", bundle=1, timing=Timing(), denied=frozenset({"task:other"}))
REQUEST = bundle().request(TASK, ACTION, {"n": 1}, "r", {"vendors/v": "17"})
EXPECTED = Expected(issuer="https://k.example", audience="s", scope="do", arguments={"n": 1})
DETAIL = Detail(
    **{
        n: getattr(REQUEST, n)
        for n in ("hash", "tenant", "task", "action", "records", "reservation")
    },
    risk="R2",
    revocable=TASK.names,
)
ARTIFACT = Artifact(
    iss=EXPECTED.issuer,
    aud="s",
    sub="dana",
    client_id="ap",
    act=Actor("ap"),
    scope="do",
    jti="r",
    iat=100,
    exp=160,
    authorization_details=(DETAIL,),
)
RAW = SIGNER.sign("at+jwt", ARTIFACT)


@pytest.mark.parametrize("now", [95, 164.9])
def test_an_artifact_holds_for_its_request_within_the_skew(now):
    assert verify_artifact(RAW, KEYS, LEASE, EXPECTED, now).request({"n": 1}) == REQUEST


@pytest.mark.parametrize(
    ("expected", "lease", "now", "refusal"),
    [
        ({"issuer": "https://other.example"}, {}, 100, "artifact.issuer"),
        ({}, {"tenant": "other"}, 100, "artifact.issuer"),
        ({"audience": "other"}, {}, 100, "artifact.audience"),
        ({"scope": "other"}, {}, 100, "artifact.scope"),
        ({"arguments": {"n": 2}}, {}, 100, "artifact.request"),
        ({}, {}, 94.9, "artifact.expired"),
        ({}, {}, 165, "artifact.expired"),
        ({}, {"denied": frozenset({f"key:{SIGNER.id}"})}, 100, "revoked.key"),
        ({}, {"denied": frozenset({"agent:ap"})}, 100, "revoked.agent"),
    ],
)
def test_an_artifact_holds_for_nothing_else(expected, lease, now, refusal):
    expected, lease = structs.replace(EXPECTED, **expected), structs.replace(LEASE, **lease)
    assert code(verify_artifact, RAW, KEYS, lease, expected, now) == refusal


@pytest.mark.parametrize(
    ("denied", "refusal"),
    [
        (STOP, "stopped"),
        ("ended:k", "task.ended"),
        ("task:k", "revoked.task"),
        ("task:up", "revoked.task"),
        ("suspended:up", "suspended"),
        ("grant:g", "revoked.grant"),
        ("agent:boss", "revoked.agent"),
        ("server:s", "revoked.server"),
        ("policy:7", "revoked.policy"),
        ("key:a:b", "revoked.key"),
    ],
)
def test_revoking_anything_that_a_call_rests_on_stops_it(denied, refusal):
    child = structs.replace(TASK, ancestors=("up",), delegators=("boss",))
    signed = bundle(version=7, key="a:b")
    names = (*child.names, *signed.names(signed.tools[ACTION]))
    assert (child.root, TASK.root) == ("up", "k")
    require_unrevoked(frozenset(), names)
    assert code(require_unrevoked, frozenset({denied}), names) == refusal


def test_a_key_signs_only_what_its_line_is_for():
    require_signable("broker", "at+jwt", ARTIFACT)
    for asked in (
        ("log", "at+jwt", ARTIFACT),
        ("broker", "at+jwt", LEASE),
        ("broker", "at+jwt", {}),
    ):
        assert code(require_signable, *asked) == "signature.unknown_payload"


def test_a_signer_publishes_no_private_part():
    signer = LocalSigner(ECKey.generate_key("P-256"))
    assert signer.public["kid"] == signer.id and "d" not in signer.public
    raw = signer.sign("at+jwt", ARTIFACT)
    assert verify_artifact(raw, key_set([signer.public]), LEASE, EXPECTED, 100) == ARTIFACT


def test_a_lease_ages_from_controls_word():
    states = [structs.replace(LEASE, age=10).health(held) for held in (49.9, 50, 79.9, 80)]
    assert states == ["healthy", "lease_in_grace", "lease_in_grace", "lease_expired"]


def test_a_key_set_counts_only_from_a_pinned_root_and_for_this_request():
    asked = {"tenant": "t", "line": "broker", "nonce": "n"}
    published = Published(**asked, keys=[STRANGER.public])
    ours, theirs = (
        Vouched(root.public, root.sign("narrows-keys+jws", published))
        for root in (SIGNER, STRANGER)
    )
    answers, pins = [Vouched({}, ""), theirs, ours], [SIGNER.id]
    assert verify_published(answers, pins, **asked).keys() == {STRANGER.id}
    assert code(verify_published, [theirs], pins, **asked) == "keys.unpinned"
    borrowed = Vouched(SIGNER.public, theirs.signed)
    assert code(verify_published, [borrowed], pins, **asked) == "signature.invalid"
    for name, other in (("tenant", "u"), ("line", "log"), ("nonce", "m")):
        assert code(verify_published, answers, pins, **asked | {name: other}) == "keys.replayed"

import base64
import json

import pytest
from joserfc.jwk import ECKey

from narrows.contract.bundle import Bundle
from narrows.contract.lease import Health, Lease, Timing, require_health, verify_lease
from narrows.contract.refusal import Refused
from narrows.contract.signed import LocalSigner, key_set
from narrows.contract.trusted import verify_bundle

SIGNER, STRANGER = (LocalSigner(ECKey.generate_key("P-256")) for _ in range(2))
KEYS = key_set([SIGNER.public])
LEASE = Lease(tenant="t", nonce="n", bundle=3, timing=Timing(), denied=frozenset())
SIGNED = SIGNER.sign("narrows-lease+jws", LEASE)


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).rstrip(b"=").decode()


HEADER, PAYLOAD, SIGNATURE = SIGNED.split(".")
UNSIGNED = encoded({"alg": "none", "typ": "narrows-lease+jws", "kid": SIGNER.id})


def test_the_default_bounds_are_95_65_and_5_seconds():
    assert [Timing().bound(risk) for risk in ("R0", "R1", "R2")] == [95, 65, 5]


@pytest.mark.parametrize(
    ("health", "runs"),
    [
        (LEASE.health(59), "R0 R1 R2"),
        (Health.CONTROL_UNREACHABLE, "R0 R1"),
        (Health.BROKER_UNREACHABLE, "R0"),
        (LEASE.health(60), "R0"),
        (LEASE.health(90), ""),
        (Health.TAMPERED, ""),
    ],
)
@pytest.mark.parametrize("risk", ["R0", "R1", "R2"])
def test_the_failure_table(health, runs, risk):
    try:
        require_health(health, risk)
    except Refused:
        assert risk not in runs
    else:
        assert risk in runs


@pytest.mark.parametrize(
    ("raw", "change", "code"),
    [
        (SIGNED, {"nonce": "newer"}, "lease.replayed"),
        (SIGNED, {"tenant": "other"}, "lease.replayed"),
        (SIGNED, {"highest": 4}, "lease.rollback"),
        (STRANGER.sign("narrows-lease+jws", LEASE), {}, "signature.invalid"),
        (SIGNER.sign("at+jwt", LEASE), {}, "signature.invalid"),
        (f"{HEADER}.{encoded({'bundle': 9})}.{SIGNATURE}", {}, "signature.invalid"),
        (f"{UNSIGNED}.{PAYLOAD}.", {}, "signature.invalid"),
        (f"{encoded([])}.{PAYLOAD}.{SIGNATURE}", {}, "signature.invalid"),
        ("", {}, "signature.invalid"),
        (SIGNER.sign("narrows-lease+jws", {"format": 2}), {}, "signature.format"),
    ],
    ids=range(10),
)
def test_only_a_fresh_lease_from_the_broker_is_taken(raw, change, code):
    asked = {"tenant": "t", "nonce": "n", "highest": 3}
    assert verify_lease(SIGNED, KEYS, **asked) == LEASE
    with pytest.raises(Refused) as caught:
        verify_lease(raw, KEYS, **asked | change)
    assert caught.value.code == code


def test_a_bundle_counts_only_for_its_tenant_and_version():
    raw = SIGNER.sign("narrows-bundle+jws", Bundle(tenant="t", version=2, key=SIGNER.id))
    assert verify_bundle(raw, KEYS, tenant="t", version=2).version == 2
    for tenant, version in (("other", 2), ("t", 3)):
        with pytest.raises(Refused, match="not the current"):
            verify_bundle(raw, KEYS, tenant=tenant, version=version)

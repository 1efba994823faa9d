"""I5: leases, how long revocation can take, and what still runs when the kernel is unwell."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from narrows.contract.refusal import Refused
from narrows.contract.request import Risk
from narrows.contract.signed import KeySet, verify

Revocable = Literal["task", "grant", "agent", "server", "key", "policy"]
STOP = "stop:all"  # the kill switch, as an entry of the deny-list


class Timing(Struct, frozen=True, forbid_unknown_fields=True):
    """In seconds."""

    token: float = 300
    lease: float = 60
    grace: float = 30
    skew: float = 5

    def bound(self, risk: Risk) -> float:
        """The longest that a call can outlive its revocation. R2 adds one commit to this."""
        cached = {"R0": self.lease + self.grace, "R1": self.lease, "R2": 0}[risk]
        return min(self.token, cached) + self.skew


class Health(StrEnum):
    HEALTHY = "healthy"
    CONTROL_UNREACHABLE = "control_unreachable"
    BROKER_UNREACHABLE = "broker_unreachable"
    GRACE = "lease_in_grace"
    EXPIRED = "lease_expired"
    TAMPERED = "tampered"  # a bad signature, or a bundle older than one already seen


STILL_RUNS: dict[Health, tuple[Risk, ...]] = {
    Health.HEALTHY: ("R0", "R1", "R2"),
    Health.CONTROL_UNREACHABLE: ("R0", "R1"),
    Health.BROKER_UNREACHABLE: ("R0",),
    Health.GRACE: ("R0",),
    Health.EXPIRED: (),
    Health.TAMPERED: (),
}


class Lease(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    tenant: str
    nonce: str  # the holder's own, so that an old lease cannot be played again
    bundle: int  # the current version
    timing: Timing
    age: float = 0  # of control's word on the bundle: a lease never outlasts that
    denied: frozenset[str]  # "KIND:ID"

    def health(self, held_for: float) -> Health:
        if (age := self.age + held_for) < self.timing.lease:
            return Health.HEALTHY
        return Health.GRACE if age < self.timing.lease + self.timing.grace else Health.EXPIRED


def verify_lease(raw: str, keys: KeySet, *, tenant: str, nonce: str, highest: int) -> Lease:
    lease, _ = verify(raw, "narrows-lease+jws", keys, Lease)
    if (lease.tenant, lease.nonce) != (tenant, nonce):
        raise Refused("lease.replayed", "The lease answers another request.")
    if lease.bundle < highest:
        raise Refused(
            "lease.rollback",
            f"The lease names bundle {lease.bundle}, but bundle {highest} has been in force.",
            "If the store was restored from a backup, run `narrows apply`.",
        )
    return lease


def require_health(health: Health, risk: Risk) -> None:
    if risk not in STILL_RUNS.get(health, ()):
        raise Refused(
            f"kernel.{health}",
            f"{risk} calls do not run in this state of the kernel: {health.replace('_', ' ')}.",
            "See `narrows status`.",
        )


def require_unrevoked(denied: frozenset[str], names: Iterable[str]) -> None:
    if not denied:
        return
    if STOP in denied:
        raise Refused("stopped", "narrows is stopped.", "The operator can run `narrows resume`.")
    for name in names:
        if name in denied:
            kind, _, id = name.partition(":")
            if kind == "ended":
                raise ended(id)
            if kind == "suspended":
                reason = f"The task {id} is suspended, after too many refused calls."
                raise Refused(kind, reason, _AFTER[kind])
            raise Refused(f"revoked.{kind}", f"The {kind} {id} is revoked.", _AFTER[kind])


def ended(task: str) -> Refused:
    return Refused("task.ended", f"The task {task} has ended.", "Reconnect, or start a new task.")


_LIFT = "The operator can lift that with `narrows revoke --lift`."
_AFTER = {
    "task": "The operator can run `narrows task end`; a client that then connects gets a new task.",
    "suspended": "The operator can read `narrows log`, and then renew or end the task.",
    "grant": _LIFT,
    "agent": _LIFT,
    "server": _LIFT,
    "key": "The operator can sign a new bundle with `narrows apply`.",
    "policy": "The operator can sign a new bundle with `narrows apply`.",
}

"""A pending request as it stands now: what is still needed, and who can give it. No I/O."""

from functools import cached_property
from typing import Literal

from msgspec import Struct

from narrows.broker.intents import Pending
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import digest
from narrows.contract.needs import Attestation, Need, holds, unmet
from narrows.contract.refusal import Refused
from narrows.wire.roles import Intent

State = Literal["open", "verifying", "denied", "approved"]

FOR_TASK = ("endorse", "declassify")  # the needs that can be met for a whole task


class Case(Struct, frozen=True, kw_only=True, dict=True):
    bundle: Bundle
    intent: Intent
    pending: Pending
    expires: float
    approvers: frozenset[str]
    attestations: tuple[Attestation, ...]  # those on this very request
    standing: dict[Need, str]
    enrolled: frozenset[str]

    @cached_property
    def needs(self) -> frozenset[Need]:
        return frozenset(self.pending.needs)

    @cached_property
    def unmet(self) -> frozenset[Need]:
        met = {Need("attest", each.verifier) for each in self.attestations if each.confirmed}
        met |= {need for need, person in self.standing.items() if self.holds(person, need)}
        return frozenset(self._unmet(list(self.needs - met), self.approvers))

    @property
    def state(self) -> State:
        if not all(each.confirmed for each in self.attestations):
            return "denied"
        if any(need.kind == "attest" for need in self.unmet):
            return "verifying"
        return "open" if self.unmet else "approved"

    def need(self, index: int | None) -> Need | None:
        """By its place among those that are shown."""
        if index is not None and not 0 <= index < len(self.pending.needs):
            raise Refused("approval.for_task", "The request has no such need.")
        return None if index is None else self.pending.needs[index]

    def holds(self, person: str, need: Need) -> bool:
        return holds(person, need, self.bundle, self.pending.request.action, self.pending.call)

    def has_part(self, person: str, need: Need) -> bool:
        """Whether they could meet it, alone or as one of two."""
        if need.kind != "second":
            return self.holds(person, need)
        if not (self.holds(person, need) or self.holds(person, Need("approve"))):
            return False
        others = self.bundle.people.keys() - {person}
        return any(not self._unmet([need], frozenset({person, other})) for other in others)

    def concerns(self, person: str) -> bool:
        """Whether they may read it, and reject it."""
        principal = self.pending.request.principal
        return person == principal or any(self.has_part(person, need) for need in self.needs)

    def could_meet(self, need: Need) -> list[str]:
        return sorted(
            p for p in self.bundle.people.keys() - self.approvers if self.has_part(p, need)
        )

    def for_task_hash(self, need: Need) -> str:
        """Meeting a need for the whole task is a request of its own."""
        request = self.pending.request
        return digest(
            "for-task", [request.tenant, request.task, need.kind, need.subject, need.value]
        )

    def require_approvable(self, person: str, for_task: Need | None = None) -> None:
        if denied := [each.verifier for each in self.attestations if not each.confirmed]:
            reason = f"The verifier {denied[0]} does not confirm this request."
            raise Refused("attestation.denied", reason, "No approval lifts that.")
        if for_task:
            if for_task.kind not in FOR_TASK or for_task not in self.pending.needs:
                raise Refused("approval.for_task", "That cannot be given for the whole task.")
            self._require_part(person, [for_task])
        elif person in self.approvers:
            remedy = "It needs a different person." if self.unmet else ""
            raise Refused("approval.twice", f"{person} has already approved this.", remedy)
        elif not self.unmet:
            raise Refused("approval.complete", "It has all the approvals that it needs.")
        elif wanted := [need for need in sorted(self.unmet) if need.kind != "attest"]:
            self._require_part(person, wanted)
        if awaited := [need.subject for need in sorted(self.unmet) if need.kind == "attest"]:
            reason = f"The verifier {awaited[0]} has not answered yet."
            raise Refused("approval.early", reason, "Nobody can approve before it has.")

    def _require_part(self, person: str, needs: list[Need]) -> None:
        if not any(self.has_part(person, need) for need in needs):
            lacks = dict.fromkeys(self._authority(need) for need in needs)
            others = sorted({each for need in needs for each in self.could_meet(need)})
            raise Refused(
                "approval.authority",
                f"{person} may not {', or '.join(lacks)}.",
                f"Ask {' or '.join(others)}." if others else "Nobody else under [people] may.",
            )

    def _authority(self, need: Need) -> str:
        return {
            "approve": f"approve {self.pending.request.action} with these values",
            "endorse": f"endorse {need.subject}",
            "declassify": f"declassify {need.subject}",
            "role": f"approve as {need.subject}",
            "second": "be one of its two approvers",
        }[need.kind]

    def _unmet(self, needs: list[Need], approvers: frozenset[str]) -> list[Need]:
        return unmet(needs, set(approvers), self.bundle, self.pending.request, self.pending.call)

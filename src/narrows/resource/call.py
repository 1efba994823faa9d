"""A call that a Guard has verified: the only thing that a handler should act on."""

import re
from collections.abc import Callable

from msgspec import Struct

from narrows.contract.artifact import Artifact
from narrows.contract.canonical import Object
from narrows.contract.needs import Attestation
from narrows.contract.refusal import Refused

_ROW_DIGEST = re.compile(r"#[0-9a-f]{16}\Z")  # the kernel adds it to the version of a file's row


class Call(Struct, frozen=True):
    args: Object
    artifact: Artifact
    attestations: tuple[Attestation, ...] = ()  # each confirms this request, on these records
    as_error: Callable[[Refused], Exception] | None = None  # what the framework answers with 4xx

    @property
    def hash(self) -> str:
        return self.artifact.detail.hash

    @property
    def principal(self) -> str:
        return self.artifact.sub

    @property
    def actor(self) -> str:
        return self.artifact.act.sub

    @property
    def task(self) -> str:
        return self.artifact.detail.task

    @property
    def approvers(self) -> frozenset[str]:
        return frozenset(self.artifact.detail.approvers)

    def require_current(self, records: str, version: object, *, key: str | None = None) -> None:
        """The call was decided on `version` of its row. `key` picks one of several rows."""
        relied_on = [
            _ROW_DIGEST.sub("", seen)
            for row, seen in self.artifact.detail.records.items()
            if row.startswith(f"{records}/") and key in (None, row.partition("/")[2])
        ]
        if len(relied_on) != 1:
            reason = f"The call was decided on {len(relied_on)} such rows of {records}, not one."
            raise self.error(Refused("records.unbound", reason))
        if (not version and version != 0) or relied_on[0] != str(version):
            reason = f"The record in {records} has changed since the call was decided."
            raise self.error(Refused("records.stale", reason, "Send the call again."))

    def require_attested(self, verifier: str) -> None:
        if all(each.verifier != verifier for each in self.attestations):
            reason = f"The verifier {verifier} has not confirmed this call."
            raise self.error(Refused("attestation.missing", reason))

    def error(self, refusal: Refused) -> Exception:
        return self.as_error(refusal) if self.as_error else refusal

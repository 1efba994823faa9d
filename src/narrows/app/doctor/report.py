"""What the doctor says."""

from typing import Literal, get_args

from msgspec import Struct

from narrows.contract.refusal import Refused

# High: a guarantee does not hold. Medium: it holds less than it seems to. Low: worth a look.
Severity = Literal["high", "medium", "low"]


class Item(Struct, frozen=True):
    kind: str
    name: str
    text: str


class Finding(Struct, frozen=True):
    """`check` and `subject` say which finding it is, from one report to the next."""

    severity: Severity
    check: str
    subject: str
    text: str
    fix: str

    def rank(self) -> tuple[int, str, str]:
        return get_args(Severity).index(self.severity), self.check, self.subject


class Report(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    checked: float
    inventory: list[Item]
    findings: list[Finding]


def refused(severity: Severity, check: str, subject: str, refusal: Refused) -> Finding:
    return Finding(severity, check, subject, refusal.reason, refusal.remedy or "See kernel.log.")

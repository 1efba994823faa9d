"""The one way that narrows says no."""

from typing import ClassVar, Literal, Self


class Refused(Exception):
    """A stable `code` for programs, and a `reason` and a `remedy` for people."""

    outcome: ClassVar[Literal["deny", "escalate"]] = "deny"

    pending = ""  # of an escalation: the request that a person can approve

    def __init__(self, code: str, reason: str, remedy: str = "", *, id: str = "") -> None:
        super().__init__(f"{reason} {remedy}".strip())
        self.code, self.reason, self.remedy = code, reason, remedy
        self.id = id  # the record in the log, once there is one

    def recorded(self, id: str) -> Self:
        """A copy, since one refusal can end many calls, each with a record of its own."""
        copy = type(self)(self.code, self.reason, self.remedy, id=id)
        copy.pending = self.pending
        return copy

    def said(self) -> dict[str, str]:
        return {"code": self.code, "reason": self.reason, "remedy": self.remedy}

    def decision(self) -> dict[str, str]:
        """What every protocol tells a program about this refusal."""
        return {"outcome": self.outcome, "code": self.code, "id": self.id}


class Escalated(Refused):
    """Not yet. The same call runs once its needs are met."""

    outcome = "escalate"

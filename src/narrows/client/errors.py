"""The three ways in which a call gives no result."""

from collections.abc import Callable
from typing import Any

from narrows.contract.refusal import Escalated, Refused


class Denied(Refused):
    """`code` is for programs, `reason` and `remedy` for people, and `id` for `narrows explain`."""


class Pending(Escalated):
    """The call needs a person's or a verifier's word. `pending` is for `narrows approve`."""

    resume: Callable[[float | None], Any]

    def wait(self, timeout: float | None = None) -> Any:
        """The call's result, once it is approved. Await it, unless the client is a blocking one.

        Raises `Denied` if it is rejected, and TimeoutError after `timeout` seconds. If the request
        expires or what it rests on changes, it is asked afresh, and that `Pending` is raised.
        """
        return self.resume(timeout)


class Failed(Exception):
    """The call was allowed, and its server answered with an error."""

    def __init__(self, action: str, data: Any) -> None:
        super().__init__(f"{action} failed: {data}")
        self.data = data

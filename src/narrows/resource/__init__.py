"""For your own APIs and MCP servers: accept only the very call that the kernel allowed."""

from narrows.contract.refusal import Refused
from narrows.resource.call import Call
from narrows.resource.guard import Guard
from narrows.resource.verifier import Question, Verifier

__all__ = ["Call", "Guard", "Question", "Refused", "Verifier"]

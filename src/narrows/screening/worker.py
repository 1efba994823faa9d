"""The screening process: a question on each line of its input, and an answer on its output."""

import sys
from collections.abc import Callable
from importlib import import_module

import msgspec

from narrows.contract.assurance import Screening
from narrows.contract.refusal import Refused
from narrows.screening.screener import Answer, Question

# For each score: its module, which has a function of that name, and the extra that it needs.
SCREENERS = {
    "secrets": ("patterns", "screening"),
    "personal": ("patterns", "screening"),
    "injection": ("classifier", "injection"),
}


def screener(name: str) -> Callable[[str, Screening], int]:
    module, extra = SCREENERS[name]
    try:
        return getattr(import_module(f"narrows.screening.{module}"), name)  # type: ignore[no-any-return]
    except ImportError as error:
        reason = f"The score `{name}` needs {error.name}, from narrows[{extra}]."
        raise Refused("screening.unavailable", reason, f"Install narrows[{extra}].") from None


def answer(question: Question) -> Answer:
    try:
        return Answer({n: screener(n)(question.text, question.settings) for n in question.names})
    except Refused as refusal:
        return Answer(refused=(refusal.code, refusal.reason, refusal.remedy))
    except Exception as error:  # its message may quote the text
        reason = f"A screener failed: {type(error).__name__}."
        return Answer(refused=("screening.failed", reason, "See `narrows doctor`."))


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        print(
            msgspec.json.encode(answer(msgspec.json.decode(line, type=Question))).decode(),
            flush=True,
        )

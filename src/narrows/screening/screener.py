"""The kernel's line to a screening process.

Patterns and models run on hostile text, so they get a process that holds no keys, cannot stall the
event loop, and can be killed.
"""

import asyncio
import os
import sys
from collections.abc import Collection
from pathlib import Path
from subprocess import PIPE

import msgspec
from msgspec import Struct

from narrows.contract.assurance import Screening
from narrows.contract.refusal import Refused

MAX_CHARACTERS = 2**20
SECONDS = 30  # for one text, loading the model included


class Question(Struct, frozen=True):
    settings: Screening
    names: list[str]
    text: str


class Answer(Struct, frozen=True):
    scores: dict[str, int] = {}
    refused: tuple[str, str, str] | None = None


class Screener:
    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._one_at_a_time = asyncio.Lock()

    async def scores(
        self, settings: Screening, names: Collection[str], text: str
    ) -> dict[str, int]:
        """I0: every score that was asked for, of all the text, or else `Refused`."""
        if len(text) > MAX_CHARACTERS:
            reason = f"The text is over {MAX_CHARACTERS} characters, and policy has it screened."
            raise Refused("screening.too_large", reason, "Send it in smaller parts.")
        question = msgspec.json.encode(Question(settings, sorted(names), text))
        async with self._one_at_a_time:
            try:
                async with asyncio.timeout(SECONDS):
                    answer = await self._ask(question)
            except (OSError, msgspec.DecodeError) as error:
                await self.close()
                reason = f"The screener gave no answer ({type(error).__name__})."
                raise Refused("screening.failed", reason, "Try again, or with less text.") from None
            except asyncio.CancelledError:
                await self.close()  # or its answer would be taken for that to the next question
                raise
        if answer.refused:
            raise Refused(*answer.refused)
        return answer.scores

    async def close(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            process.kill()
            await process.wait()

    async def _ask(self, question: bytes) -> Answer:
        if self._process is None or self._process.returncode is not None:
            # I0: the kernel's own path, from which all that a task can write has been taken.
            search = [*filter(os.path.isabs, sys.path), str(Path(__file__).parents[2])]
            self._process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-PS",
                "-m",
                "narrows.screening.worker",
                stdin=PIPE,
                stdout=PIPE,
                env={"HOME": os.path.expanduser("~"), "PYTHONPATH": os.pathsep.join(search)},
            )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(question + b"\n")
        return msgspec.json.decode(await self._process.stdout.readline(), type=Answer)

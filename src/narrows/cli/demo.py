"""`narrows demo`: the invoice example, in a home of its own. It touches no state of the user's."""

import asyncio
import os
import shlex
import shutil
import tempfile
import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path

from narrows.cli.output import say
from narrows.contract.refusal import Refused
from narrows.wire.home import SANDBOX_SOCKET


def add_demo(parser: ArgumentParser) -> None:
    parser.add_argument("--interactive", action="store_true", help="be Dana, in your browser")
    parser.add_argument("--keep", metavar="FOLDER", help="leave the config and the log in FOLDER")
    parser.set_defaults(run=_demo)


def _demo(options: Namespace) -> None:
    if os.path.exists(SANDBOX_SOCKET):
        raise Refused("demo.sandboxed", "The demo runs a kernel.", "Run it outside `narrows run`.")
    if not options.keep:
        with tempfile.TemporaryDirectory(prefix="narrows-demo-") as scratch:
            asyncio.run(_play(Path(scratch).resolve(), options.interactive))
        say("\nTo copy its narrows.toml or read its log, add `--keep FOLDER`.")
        return
    folder = Path(options.keep).resolve()
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        reason = f"{folder} cannot be made: {error.strerror}."
        raise Refused("demo.folder", reason, "Name a new folder.") from None
    asyncio.run(_play(folder, options.interactive))
    project, home = (shlex.quote(str(folder / name)) for name in ("invoices", "home"))
    say(f"\nThe example is kept. Try:\n  cd {project}")
    say(f"  NARROWS_HOME={home} narrows explain msg-8841")


async def _play(folder: Path, interactive: bool) -> None:
    from narrows.demo.stage import stage
    from narrows.demo.story import Story

    async with stage(folder) as ready:
        await Story(ready, _Terminal(), interactive).play()
        if interactive:
            await asyncio.sleep(3)  # the browser is still loading the page that follows an answer


class _Terminal:
    def __init__(self) -> None:
        self._width = min(max(shutil.get_terminal_size((100, 24)).columns, 40), 100)

    def part(self, title: str) -> None:
        say(f"\n{title}\n{'=' * len(title)}", "bold")

    def step(self, number: int, title: str, text: str) -> None:
        say(f"\n{number:2}. {title}", "bold")
        self._wrapped(text, 4)

    def text(self, text: str) -> None:
        say()
        self._wrapped(text, 0)

    def fact(self, text: str, colour: str = "") -> None:
        self._wrapped(text, 6, colour, hang="  ")

    def _wrapped(self, text: str, indent: int, colour: str = "", hang: str = "") -> None:
        """A link is never broken."""
        lines = textwrap.wrap(
            text,
            self._width - indent,
            subsequent_indent=hang,
            break_long_words=False,
            break_on_hyphens=False,
        )
        say(textwrap.indent("\n".join(lines), " " * indent), colour)

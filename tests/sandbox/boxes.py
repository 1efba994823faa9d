"""Running commands in real sandboxes, for tests."""
# ruff: noqa: ASYNC230

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from narrows.sandbox import mounts
from narrows.sandbox.process import start

PYTHON = mounts.PYTHON
REPOSITORY = Path(__file__).parents[2]


async def output(spec):
    """The exit status and all that was printed."""
    with open(os.devnull) as nothing:
        reader, writer = os.pipe()
        try:
            box = await start(spec, (nothing.fileno(), writer, writer))
        finally:
            os.close(writer)
        with open(reader, "rb") as printed:
            text = await asyncio.to_thread(printed.read)
        return await box.wait(), text.decode()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def running(word):
    """The processes whose command line holds this word."""
    found = []
    for cmdline in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if word.encode() in cmdline.read_bytes():
                found.append(int(cmdline.parent.name))
        except OSError:
            continue
    return found


def rerun_as_ordinary_user(*arguments):
    """Run tests as `nobody`, who is first shown the way to this Python and this repository."""
    show = []
    for needed in {Path(sys.base_prefix), Path(sys.prefix), REPOSITORY}:
        closed = [each for each in needed.parents if not each.stat().st_mode & 0o001]
        if closed:
            show = ["--tmpfs", closed[-1], *show]
            for folder in [*reversed(needed.parents)][len(closed[-1].parts) :]:
                show += ["--perms", "0755", "--dir", folder]
            show += ["--ro-bind", needed, needed]
    with tempfile.TemporaryDirectory() as scratch:
        os.chown(scratch, 65534, 65534)
        ran = subprocess.run(
            [
                *("bwrap", "--dev-bind", "/", "/", "--cap-add", "ALL", *show),
                *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
                *("--inh-caps=-all", "--ambient-caps=-all"),
                *("sh", "-c", 'mkdir "$HOME" && exec "$@"', "-"),
                *(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"),
                *(f"--basetemp={scratch}/t", *arguments),
            ],
            env={"PATH": os.environ["PATH"], "HOME": f"{scratch}/home"},
            cwd=REPOSITORY,
            capture_output=True,
            text=True,
        )
    assert ran.returncode == 0, ran.stdout[-6000:] + ran.stderr

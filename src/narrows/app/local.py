"""The local kernel's process. A command starts it; it exits when nobody has needed it for a while.

It closes its standard output once it listens, or writes there why it cannot.
"""

import asyncio
import ctypes
import fcntl
import json
import logging
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path

import uvloop

import narrows.app.operations.kernel  # noqa: F401  # `stop` works even after an upgrade has replaced it
from narrows.app.door import door
from narrows.app.kernel import Kernel
from narrows.app.kernel_log import AsText
from narrows.contract.refusal import Refused
from narrows.wire.home import LOCK, LOG, SOCKET, home

IDLE_SECONDS = 600
MAX_LOG_BYTES = 8 * 2**20
ROLE = "role"  # a file in the home of a process of a fleet


async def serve(folder: Path) -> None:
    if (folder / ROLE).exists():  # or `narrows stop` would stop a kernel that serves nobody
        reason = f"{folder} is the home of a {(folder / ROLE).read_text()}, which is not running."
        raise Refused("fleet.role", reason, "Start it with `narrows serve --role`.")
    leave = on_signal()

    async def make_way() -> bool:
        if await _busy(kernel) or kernel.point.flights or len(visits) > 1:
            return False
        (folder / SOCKET).unlink()  # so nobody else comes in
        leave.set()
        return True

    async with Kernel(folder) as kernel, door(kernel, folder / SOCKET, None, make_way) as visits:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        needed = time.monotonic()
        while not leave.is_set() and (folder / SOCKET).exists():
            if visits or kernel.point.flights or await _busy(kernel):
                needed = time.monotonic()
            elif time.monotonic() - needed > IDLE_SECONDS:
                break
            with suppress(OSError):
                _rotate(folder / LOG)
            if not kernel.point.flights:
                with suppress(AttributeError):  # only glibc has to be told to give memory back
                    ctypes.pythonapi.malloc_trim(0)
            with suppress(TimeoutError):
                await asyncio.wait_for(leave.wait(), 1)


def on_signal() -> asyncio.Event:
    leave = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, leave.set)
    return leave


def run(folder: Path, main: Callable[[Path], Coroutine[None, None, None]], *, wait: bool) -> None:
    """As the only kernel of this home. With `wait`, it waits for one that is leaving."""
    logging.basicConfig(handlers=[handler := logging.StreamHandler()])
    handler.setFormatter(AsText("%(asctime)s %(name)s: %(message)s"))
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # Once it has freed a block this large, glibc reuses smaller ones. Until then it maps each
    # afresh, and the page faults are half of what a large message costs.
    bytes(31 * 2**20)
    with (folder / LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            remedy = "Give this one its own NARROWS_HOME."
            raise Refused("fleet.home", f"A kernel already runs on {folder}.", remedy) from None
        uvloop.run(main(folder))


def _rotate(log: Path) -> None:
    """It is this process's standard error, and one older file is kept."""
    if log.stat().st_size > MAX_LOG_BYTES:
        log.replace(log.with_name(f"{LOG}.1"))
        with log.open("ab") as fresh:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(fresh.fileno(), stream.fileno())


async def _busy(kernel: Kernel) -> bool:
    try:
        return any([await busy() for busy in kernel.busy])
    except Refused:
        return False


if __name__ == "__main__":
    try:
        run(Path(home()), serve, wait=True)
    except Refused as refusal:
        print(json.dumps([refusal.code, refusal.reason, refusal.remedy]))

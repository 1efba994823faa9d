"""The local kernel's process. A command starts it; it exits when nobody has needed it for a while.

It closes its standard output once it listens, or writes there why it cannot.
"""

import asyncio
import fcntl
import json
import logging
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import uvloop

from narrows.app.door import door
from narrows.app.kernel import Kernel
from narrows.contract.refusal import Refused
from narrows.wire.home import LOCK, SOCKET, home

IDLE_SECONDS = 600


async def serve(folder: Path) -> None:
    leave = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, leave.set)
    async with Kernel(folder) as kernel, door(kernel, folder / SOCKET) as visits:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        needed = time.monotonic()
        while not leave.is_set() and (folder / SOCKET).exists():
            if visits or kernel.point.flights or any([await busy() for busy in kernel.busy]):
                needed = time.monotonic()
            elif time.monotonic() - needed > IDLE_SECONDS:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(leave.wait(), 1)


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    folder = Path(home())
    with (folder / LOCK).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a kernel that is leaving still holds it
        try:
            uvloop.run(serve(folder))
        except Refused as refusal:
            print(json.dumps([refusal.code, refusal.reason, refusal.remedy]))


if __name__ == "__main__":
    main()

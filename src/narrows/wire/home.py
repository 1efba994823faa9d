"""Where the local kernel keeps its state and listens. Every command imports this: keep it light."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from narrows.contract.refusal import Refused

LOCK = "kernel.lock"  # held for as long as the kernel lives
LOG = "kernel.log"
SOCKET = "kernel.sock"
STOPPED = "stopped"  # an empty file
SANDBOX_SOCKET = f"/run/narrows/{SOCKET}"  # inside `narrows run`, bound to its task


def home() -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.realpath(os.environ.get("NARROWS_HOME") or os.path.join(state, "narrows"))


def private_home() -> str:
    os.makedirs(folder := home(), mode=0o700, exist_ok=True)
    if os.stat(folder).st_uid != os.getuid():
        raise Refused("home.foreign", f"{folder} belongs to another user.", "Set NARROWS_HOME.")
    os.chmod(folder, 0o700)
    return folder


@contextmanager
def short_address(path: str) -> Iterator[str]:
    """A Unix socket's address holds about 100 bytes, and a folder's path may be longer."""
    if sys.platform != "linux":
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)

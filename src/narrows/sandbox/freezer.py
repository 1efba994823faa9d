"""Holding every thread of a sandbox still, without cgroups.

SIGSTOP will not do: a process can arm a timer that sends it SIGCONT, and a shell would see its
jobs stop. A ptrace stop ends only when the tracing thread does, and nobody inside sees it.
"""

import contextlib
import ctypes
import os
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from pathlib import Path

PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207
PATIENCE = 5.0
STILL = (b"t", b"Z", b"X")
# A parent that waits for its vfork child cannot stop yet, but stops before it runs any code.
IN_VFORK = (b"kernel_clone", b"wait_for_vfork_done")


class Freeze:
    """Freezes the sandbox whose first process is `pid`. `done` says whether all of it stopped."""

    def __init__(self, pid: int) -> None:
        self.done: Future[bool] = Future()
        self._pid = pid
        self._lifted = threading.Event()
        self._thread = threading.Thread(target=self._hold, daemon=True)
        self._thread.start()

    def kill(self) -> None:
        """Kill the processes where they stand, so that none runs again when the hold is lifted."""
        for pid in _descendants(self._pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def lift(self) -> None:
        self._lifted.set()
        self._thread.join()

    def _hold(self) -> None:
        deadline = time.monotonic() + PATIENCE
        stopped, before = False, None
        try:
            while not stopped and time.monotonic() < deadline and not self._lifted.wait(0.001):
                # Twice in a row: a thread may have started another just before it stopped.
                now = _sweep(self._pid)
                stopped, before = now is not None and now == before, now
        finally:
            self.done.set_result(stopped)
        self._lifted.wait()


def _sweep(first: int) -> set[int] | None:
    """Stop each thread that still runs. Return all the threads if there was none."""
    try:
        processes = _descendants(first)
        threads = {int(tid) for pid in processes for tid in os.listdir(f"/proc/{pid}/task")}
        running = [tid for tid in threads if not _still(tid)]
        for tid in running:
            _stop(tid)
        # The sandbox's own /proc shows a process that forks and exits faster than it is found.
        count = sum(map(str.isdigit, os.listdir(f"/proc/{first}/root/proc")))
    except (FileNotFoundError, ProcessLookupError):
        return None
    return threads if not running and count == len(processes) else None


def _stop(tid: int) -> None:
    libc = ctypes.CDLL(None)
    libc.ptrace(PTRACE_SEIZE, tid, None, None)
    if libc.ptrace(PTRACE_INTERRUPT, tid, None, None):
        # gVisor traces its guests itself. A signal parks one until its frozen tracer goes on.
        os.kill(tid, signal.SIGSTOP)


def _still(tid: int) -> bool:
    state = _status(tid)[0]
    return state in STILL or (state == b"D" and Path(f"/proc/{tid}/wchan").read_bytes() in IN_VFORK)


def _status(pid: int) -> list[bytes]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _descendants(first: int) -> list[int]:
    children = defaultdict(list)
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            children[int(_status(pid)[1])].append(pid)
    found = [first]
    for pid in found:
        found += children[pid]
    return found

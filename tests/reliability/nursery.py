"""Forks a local kernel for each line of input, so that a restart does not pay for the imports.

Its upkeep is quickened, so that a kernel which lives for a moment can die in a checkpoint.
"""

import os
import signal
import sys
from pathlib import Path

import narrows.app.operations.kernel
import narrows.app.operations.mcp  # noqa: F401
from narrows.app import kernel, local
from narrows.wire.home import home

kernel._FLUSH_SECONDS, kernel._CHECKPOINT_SECONDS = 0.01, 0.03
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in sys.stdin:
    listening, closed_then = os.pipe()
    if (pid := os.fork()) == 0:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(closed_then, 1)
        os.close(closed_then)
        try:
            local.run(Path(home()), local.serve, wait=True)
        finally:
            os._exit(0)
    os.close(closed_then)
    os.read(listening, 1)
    os.close(listening)
    print(pid, flush=True)

"""`narrows mcp`: hands the client's two streams to the kernel, and waits."""

import argparse
import contextlib
import os
import stat
from collections.abc import Callable

from narrows.wire.link import Link


def add_mcp(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--grant", metavar="NAME", help="default: `default`, or the run's own")
    parser.set_defaults(run=_mcp)


def _mcp(options: argparse.Namespace) -> None:
    source, sink, written = 0, 1, None
    if not _passable(0):
        source, feed = os.pipe()
        _relay(0, feed)
    if not _passable(1):
        drain, sink = os.pipe()
        written = _relay(drain, 1)
    try:
        Link(options.config, "mcp.serve", descriptors=(source, sink), grant=options.grant).result()
    finally:
        if written:
            os.close(sink)
            written()


def _passable(descriptor: int) -> bool:
    """Whether the kernel can use it without ever blocking: a socket, or a pipe it can reopen."""
    status = os.fstat(descriptor)
    if not stat.S_ISFIFO(status.st_mode):
        return stat.S_ISSOCK(status.st_mode)
    with contextlib.suppress(OSError):
        unnamed = os.readlink(f"/proc/self/fd/{descriptor}").startswith("pipe:")
        return unnamed and status.st_uid == os.getuid()
    return False


def _relay(source: int, sink: int) -> Callable[[], None]:
    """Copies in the background, then closes both. Call the result to wait for that."""
    import threading

    def copy() -> None:
        with contextlib.suppress(OSError):
            while chunk := memoryview(os.read(source, 2**16)):
                while chunk:
                    chunk = chunk[os.write(sink, chunk) :]
        os.close(source)
        os.close(sink)

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread.join

"""Newline-delimited messages over two descriptors, with bounded memory in both directions."""

import asyncio
import fcntl
import os
import socket
import stat
import sys
import termios
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from narrows.adapters.mcp.jsonrpc import MAX_MESSAGE_BYTES

_CHUNK = 64 * 1024
_WIDE = 1024 * 1024
_TURN = 2048  # of a client's short messages, before others have their turn
_LINGER_SECONDS = 2  # for a client that has finished to read its last replies
_CONGESTED = 8 * 1024 * 1024
_MAX_BACKLOG = 3 * MAX_MESSAGE_BYTES


class Reader(Protocol):
    def receive(self, line: bytes, /) -> None: ...
    def oversized(self) -> None: ...
    def ended(self) -> None:
        """No more lines will come. Called once."""


class _End:
    """One end of a pipe or socket, which never blocks.

    Whoever passed the descriptor shares its O_NONBLOCK flag and could clear it to hang the
    kernel. So a pipe is opened afresh, and a socket is told on each call not to wait.
    """

    def __init__(self, fd: int, access: int) -> None:
        mode = os.fstat(fd).st_mode
        self._socket: socket.socket | None = None
        if stat.S_ISSOCK(mode):
            self._socket = socket.socket(fileno=os.dup(fd))
            self.fd = self._socket.fileno()
        elif stat.S_ISFIFO(mode):
            # I0: opening it afresh must not give a sandbox a right that its descriptor lacks.
            held = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | getattr(os, "O_PATH", 0))
            if held not in (access, os.O_RDWR):
                raise OSError("a pipe is not open in the right direction")
            self.fd = os.open(f"/dev/fd/{fd}", access | os.O_NONBLOCK)
            os.set_blocking(self.fd, False)
        else:
            raise OSError("the descriptor is neither a pipe nor a socket")

    def read(self, most: int) -> bytes:
        if self._socket:
            return self._socket.recv(most, socket.MSG_DONTWAIT)
        return os.read(self.fd, most)

    def unread(self) -> int:
        """At least as many bytes as the peer has yet to read. Only Linux tells."""
        if sys.platform != "linux":
            return 0
        query = termios.TIOCOUTQ if self._socket else termios.FIONREAD
        count = int.from_bytes(fcntl.ioctl(self.fd, query, bytes(4)), sys.byteorder)
        if self._socket and self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise ConnectionResetError  # it closed with bytes unread, which then count no longer
        return count

    def write(self, data: bytes | bytearray) -> int:
        if self._socket:
            return self._socket.send(data, socket.MSG_DONTWAIT)
        return os.write(self.fd, data)

    def widen(self, message: int) -> None:
        """A large message takes fewer turns. Not every pipe, since a user has a quota of them."""
        if message > _WIDE // 4:
            with suppress(OSError, AttributeError):  # it is no pipe of Linux, or the quota is spent
                fcntl.fcntl(self.fd, fcntl.F_SETPIPE_SZ, _WIDE)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        else:
            os.close(self.fd)


class Lines:
    """Works on copies of `source` and `sink`; the caller closes its own.

    With `throttle`, nothing is read while the peer is far behind with its own reading. A peer
    that falls further behind still is cut off.
    """

    def __init__(self, source: int, sink: int, reader: Reader, *, throttle: bool = False) -> None:
        self._source = _End(source, os.O_RDONLY)
        try:
            self._sink = _End(sink, os.O_WRONLY)
        except OSError:
            self._source.close()
            raise
        self._loop = asyncio.get_running_loop()
        self._reader = reader
        self._throttle = throttle
        self._partial = bytearray()
        self._skipping = False
        self._backlog = bytearray()
        self._ended = self._paused = self._finishing = False
        self._queued = 0  # bytes, ever
        self._receipts: deque[tuple[int, Callable[[bool], None]]] = deque()
        self._looking: asyncio.TimerHandle | None = None
        self.closed = asyncio.Event()
        self._loop.add_reader(self._source.fd, self._read)

    @property
    def congested(self) -> bool:
        return len(self._backlog) > _CONGESTED

    def send(self, message: bytes) -> None:
        if self.closed.is_set():
            return
        data, sent = message + b"\n", 0
        self._queued += len(data)
        if not self._backlog:
            sent = self._write(data)
            if sent == len(data) or self.closed.is_set():
                return
            self._sink.widen(len(data))
            self._loop.add_writer(self._sink.fd, self._flush)
        self._backlog += memoryview(data)[sent:]
        if len(self._backlog) > _MAX_BACKLOG:
            self.close()
        elif self._throttle and self.congested and not self._ended:
            self._paused = True
            self._loop.remove_reader(self._source.fd)

    def finish(self) -> None:
        """Close once everything queued is written."""
        self._finishing = True
        if not self._backlog and self._receipts:
            self._loop.call_later(_LINGER_SECONDS, self.close)
        elif not self._backlog:
            self.close()

    def receipt(self, tell: Callable[[bool], None]) -> None:
        """Tells whether the peer has read what is sent in this turn of the loop."""

        def expect() -> None:
            self._receipts.append((self._queued, tell))
            if self.closed.is_set():
                self._give_up()
            elif self._looking:
                self._collect()  # a quick peer's next call may already have been read
            else:
                self._look(0.001)

        self._loop.call_soon(expect)

    def _look(self, pause: float) -> None:
        """Nothing signals that a peer has read, so it looks, less and less often."""
        self._collect()
        self._looking = None
        if self._receipts:
            self._looking = self._loop.call_later(pause, self._look, min(2 * pause, 0.25))
        elif self._finishing:
            self.finish()

    def _collect(self) -> None:
        try:
            while self._receipts:
                if self._receipts[0][0] > self._queued - len(self._backlog) - self._sink.unread():
                    return
                self._receipts.popleft()[1](True)
        except OSError:
            self._give_up()

    def _give_up(self) -> None:
        while self._receipts:
            self._receipts.popleft()[1](False)

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
        self._collect()
        self._give_up()
        self._loop.remove_writer(self._sink.fd)
        self._sink.close()
        self._backlog = bytearray()
        self._end()

    def _end(self) -> None:
        if not self._ended:
            self._ended, self._paused = True, False
            self._loop.remove_reader(self._source.fd)
            self._source.close()
            self._reader.ended()

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return self._sink.write(data)
        except BlockingIOError:
            return 0
        except OSError:
            self._give_up()
            self.close()
            return 0

    def _flush(self) -> None:
        del self._backlog[: self._write(self._backlog)]
        if self._paused and not self.congested:
            self._paused = False
            self._loop.add_reader(self._source.fd, self._read)
        if not self._backlog and not self.closed.is_set():
            self._loop.remove_writer(self._sink.fd)
            if self._finishing:
                self.finish()

    def _read(self) -> None:
        self._collect()  # before the next call, which could else pass for a repeat
        short = self._throttle and not self._skipping and len(self._partial) < _TURN
        try:
            chunk = self._source.read(_TURN if short else _CHUNK)
        except BlockingIOError:
            return
        except OSError:
            self._give_up()
            chunk = b""
        if chunk and b"\n" not in chunk:  # far quicker to tell than to split
            self._source.widen(len(self._partial))
            self._keep(chunk)
            return
        *lines, rest = (chunk or b"\n").split(b"\n")  # the last line needs no newline
        for line in lines:
            if self._partial or self._skipping:
                self._keep(line)
                line, self._skipping = bytes(self._partial), False
                self._partial.clear()
            if line and not line.isspace() and not self._ended:
                self._reader.receive(line)
        if rest:
            self._keep(rest)
        elif not chunk:
            self._end()

    def _keep(self, part: bytes) -> None:
        if self._skipping:
            return
        self._partial += part
        if len(self._partial) > MAX_MESSAGE_BYTES:
            self._partial.clear()
            self._skipping = True
            self._reader.oversized()

"""Newline-delimited messages over two descriptors, with bounded memory in both directions."""

import asyncio
import fcntl
import os
import socket
import stat
from contextlib import suppress
from typing import Protocol

from narrows.adapters.mcp.jsonrpc import MAX_MESSAGE_BYTES

_CHUNK = 64 * 1024
_WIDE = 1024 * 1024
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
            self.fd = os.open(f"/dev/fd/{fd}", access | os.O_NONBLOCK)
            os.set_blocking(self.fd, False)
        else:
            raise OSError("the descriptor is neither a pipe nor a socket")

    def read(self) -> bytes:
        if self._socket:
            return self._socket.recv(_CHUNK, socket.MSG_DONTWAIT)
        return os.read(self.fd, _CHUNK)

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
        self.closed = asyncio.Event()
        self._loop.add_reader(self._source.fd, self._read)

    @property
    def congested(self) -> bool:
        return len(self._backlog) > _CONGESTED

    def send(self, message: bytes) -> None:
        if self.closed.is_set():
            return
        data, sent = message + b"\n", 0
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
        if not self._backlog:
            self.close()

    def close(self) -> None:
        if self.closed.is_set():
            return
        self.closed.set()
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
                self.close()

    def _read(self) -> None:
        try:
            chunk = self._source.read()
        except BlockingIOError:
            return
        except OSError:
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

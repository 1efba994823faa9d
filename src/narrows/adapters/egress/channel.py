"""One connection, plain or TLS, and moving bytes between two.

It works on the socket itself, not on an asyncio transport, so that no buffer is left holding
bytes when a connection turns to TLS, or when it is cut.
"""

import asyncio
import fcntl
import os
import socket
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from math import inf
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Pay: TypeAlias = Callable[[int], Awaitable[None]]  # for so many bytes, before they go on

_READ = 1 << 16
_BULK = 1 << 18
_PIPE = 1 << 20


class Channel:
    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        if connected.family != socket.AF_UNIX:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connected

    async def start_tls(self, context: ssl.SSLContext, server: str | None = None) -> None:
        """As the client of `server`, or with none as the server."""
        self._socket = secured = context.wrap_socket(
            self._socket, server is None, do_handshake_on_connect=False, server_hostname=server
        )
        await self._when_ready(secured.do_handshake)

    async def peek(self) -> bytes:
        return await self._when_ready(self._socket.recv, 16, socket.MSG_PEEK)

    async def receive(self) -> bytes:
        await asyncio.sleep(0)  # a peer that is always ready must not keep the loop to itself
        return await self._when_ready(self._socket.recv, _READ)

    async def send(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[await self._when_ready(self._socket.send, rest, writing=True) :]

    async def pour(self, sink: "Channel", pay: Pay, most: float = inf) -> float:
        """Copies until the end, or until `most` bytes. Returns how many of those are missing."""
        if _PIPE < most < inf and type(self._socket) is type(sink._socket) is socket.socket:
            return await self._splice(sink, pay, int(most))
        buffer = memoryview(bytearray(int(min(most, _BULK))))
        while most and (size := await self._fill(buffer[: int(min(most, _BULK))])):
            await pay(size)
            await sink.send(buffer[:size])
            most -= size
            await asyncio.sleep(0)
        return most

    def quiet(self) -> bool:
        """Still open, and with nothing to say: fit for another request."""
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def say_no_more(self) -> None:
        if not isinstance(self._socket, ssl.SSLSocket):
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()

    async def _splice(self, sink: "Channel", pay: Pay, most: int) -> int:
        """With no TLS on either side, the bytes need not come through this process at all."""
        source, target, (out, into) = self._socket.fileno(), sink._socket.fileno(), os.pipe()
        try:
            with suppress(OSError):
                fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _PIPE)
            while most:
                if not (held := await self._when_ready(os.splice, source, into, min(most, _PIPE))):
                    break
                await pay(held)
                most -= held
                while held:
                    held -= await sink._when_ready(os.splice, out, target, held, writing=True)
                await asyncio.sleep(0)
        finally:
            os.close(out)
            os.close(into)
        return most

    async def _fill(self, buffer: memoryview) -> int:
        size = last = await self._when_ready(self._socket.recv_into, buffer)
        if isinstance(self._socket, ssl.SSLSocket):  # it gives one record at a time
            with suppress(ssl.SSLWantReadError):
                while last and size < len(buffer):
                    size += (last := self._socket.recv_into(buffer[size:]))
        return size

    async def _when_ready(self, attempt: Callable[..., T], *given: Any, writing: bool = False) -> T:
        loop, descriptor = asyncio.get_running_loop(), self._socket.fileno()
        while True:
            try:
                return attempt(*given)
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wanted:
                writing = isinstance(wanted, ssl.SSLWantWriteError)
            except BlockingIOError:
                pass
            ready = asyncio.Event()
            (loop.add_writer if writing else loop.add_reader)(descriptor, ready.set)
            try:
                await ready.wait()
            finally:
                (loop.remove_writer if writing else loop.remove_reader)(descriptor)


async def together(*works: Coroutine[Any, Any, None], until: str) -> None:
    """Runs them for as long as `asyncio.wait` would. None is left running afterwards."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=until)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome

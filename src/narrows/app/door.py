"""The local kernel's Unix sockets: one JSON line asks, and JSON lines answer.

The operator's socket offers every operation. A sandbox's is bound to a task, and offers only those
that are marked for it.
"""

import asyncio
import logging
import os
import re
import socket
import struct
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from narrows import __version__
from narrows.app.kernel import Kernel
from narrows.contract.canonical import MAX_BYTES, Json, Object, digest, parse
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.wire.background import Background
from narrows.wire.home import short_address

Operation = TypeVar("Operation", bound=Callable[..., Awaitable[Any]])
logger = logging.getLogger(__name__)

_OPEN_TO_SANDBOXES: dict[object, bool] = {}  # every operation
_ANY_VERSION = ("kernel.stop", "kernel.shutdown")
_MAX_VISITS = 256  # from one sandbox, at a time


def operation(function: Operation) -> Operation:
    """`function(visit, **arguments)` returns the answer, or raises `Refused`."""
    _OPEN_TO_SANDBOXES[function] = False
    return function


def sandbox_operation(function: Operation) -> Operation:
    """Also offered to sandboxes: where `visit.task` is set, its arguments are untrusted."""
    _OPEN_TO_SANDBOXES[function] = True
    return function


def tenant_of(folder: str, named: str = "") -> str:
    """Each project folder is a tenant, unless NARROWS_TENANT names one."""
    if named and not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,62}", named):
        reason = "NARROWS_TENANT is not a name of up to 63 small letters, digits and dashes."
        raise Refused("tenant.name", reason)
    if named:
        return named
    name = re.sub(r"[^a-z0-9]+", "-", os.path.basename(folder).lower()).strip("-")[:24]
    return f"{name or 'project'}-{digest('tenant', os.fsencode(folder).hex())[:12]}"


@dataclass
class Visit:
    """One command's connection."""

    kernel: Kernel
    connection: socket.socket
    task: Task | None
    folder: str = ""  # the project
    named: str = ""  # the tenant, if the operator named it
    make_way: Callable[[], Awaitable[bool]] | None = None  # exits, if nobody else needs the kernel
    descriptors: list[int] = field(default_factory=list)  # take one out to keep it open
    _unread: bytearray = field(default_factory=bytearray)

    @property
    def tenant(self) -> str:
        return self.task.tenant if self.task else tenant_of(self.folder, self.named)

    async def send(self, item: object) -> None:
        """One of any number of items before the answer."""
        await self.write({"item": item})

    async def write(self, message: Object) -> None:
        line = msgspec.json.encode(message) + b"\n"
        await asyncio.get_running_loop().sock_sendall(self.connection, line)

    async def receive(self) -> Json:
        """The command's next line, or None once it has gone."""
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            if (searched := len(self._unread)) > MAX_BYTES:
                raise Refused("request.too_large", f"The message is over {MAX_BYTES >> 20} MiB.")
            if not (chunk := await self._read()):
                return None
            self._unread += chunk
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        return parse(line)

    async def _read(self) -> bytes:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.connection.fileno(), readable.set)
        try:
            await readable.wait()
            chunk, descriptors, _, _ = socket.recv_fds(self.connection, 2**18, 3)
        except ConnectionError:
            return b""
        finally:
            loop.remove_reader(self.connection.fileno())
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self.descriptors += descriptors
        return chunk if len(self.descriptors) <= 3 else b""


class _Asking(msgspec.Struct):
    version: str
    operation: str
    folder: str = ""
    tenant: str = ""
    arguments: Object = {}


@asynccontextmanager
async def door(
    kernel: Kernel,
    path: Path,
    task: Task | None = None,
    make_way: Callable[[], Awaitable[bool]] | None = None,
) -> AsyncIterator[set[asyncio.Task[None]]]:
    """Listens at `path` while it is entered, and yields the visits that are under way."""
    loop, visits = asyncio.get_running_loop(), Background()

    def admit() -> None:
        with suppress(OSError):
            connection, _ = listener.accept()
            if not _is_ours(connection) or (task and len(visits) >= _MAX_VISITS):
                connection.close()
                return
            connection.setblocking(False)
            visits.spawn(_attend(Visit(kernel, connection, task, make_way=make_way)))

    path.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        with short_address(str(path)) as address:
            listener.bind(address)
        path.chmod(0o600)
        listener.listen(128)
        listener.setblocking(False)
        loop.add_reader(listener.fileno(), admit)
        try:
            yield visits
        finally:
            loop.remove_reader(listener.fileno())
            path.unlink(missing_ok=True)
            await visits.cancel()


def _is_ours(connection: socket.socket) -> bool:
    """The socket's mode already says so. Linux can also name the peer."""
    if sys.platform != "linux":
        return True
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return bool(struct.unpack("3i", credentials)[1] == os.getuid())


async def _attend(visit: Visit) -> None:
    try:
        with suppress(OSError):  # the command has gone
            await visit.write(await _answer(visit))
    finally:
        visit.connection.close()
        for descriptor in visit.descriptors:
            os.close(descriptor)


async def _answer(visit: Visit) -> Object:
    try:
        if (line := await visit.receive()) is None:
            return {}
        asking = msgspec.convert(line, _Asking)
        if asking.version != __version__ and asking.operation not in _ANY_VERSION:
            raise await _other_version(visit, asking.version)
        visit.folder = "" if visit.task else asking.folder
        visit.named = asking.tenant
        return {"result": await _find(asking.operation, visit)(visit, **asking.arguments)}
    except Refused as refusal:
        return {"refused": [refusal.code, refusal.reason, refusal.remedy]}
    except ConnectionError:
        return {}
    except Exception as error:
        logger.exception("an operation failed")
        reason = f"The kernel failed: {type(error).__name__}."
        return {"refused": ["kernel.error", reason, "Its kernel.log has the details."]}


async def _other_version(visit: Visit, version: str) -> Refused:
    """An idle kernel makes way for a newer one. Every release has to keep to these two codes."""
    reason = f"The running kernel is version {__version__}, and this command is {version:.20}."
    if _release(version) < _release(__version__):
        return Refused("kernel.version", reason, "Upgrade this installation of narrows.")
    if visit.make_way and await visit.make_way():
        return Refused("kernel.leaving", reason, "Try again.")
    return Refused(
        "kernel.version",
        f"{reason} The kernel is in use, by an agent, a client or a pending approval.",
        "It is replaced once they are done. `narrows shutdown` cuts them off now.",
    )


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version[:20])[:3]]


def _find(name: str, visit: Visit) -> Callable[..., Awaitable[Json]]:
    if found := re.fullmatch(r"([a-z]+)\.([a-z_]+)", name):
        module = f"narrows.app.operations.{found[1]}"
        function = getattr(import_module(module), found[2], None)
        if function in _OPEN_TO_SANDBOXES and (not visit.task or _OPEN_TO_SANDBOXES[function]):
            return function  # type: ignore[return-value]
    raise Refused(
        "operation.unknown",
        f"{name:.40} is not offered here.",
        "An operator's commands do not work inside `narrows run`." if visit.task else "",
    )

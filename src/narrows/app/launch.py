"""Starting local servers: confined, on pinned code, with the secrets that the bundle names."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from typing import TypeVar

from narrows.adapters.mcp.revisions import is_method
from narrows.app.kernel import Kernel
from narrows.app.sandboxes import Running, Sandboxes, declared
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.sandbox import code
from narrows.sandbox.process import Streams
from narrows.sandbox.spec import Spec
from narrows.wire.secrets import filled
from narrows.wire.upstream import Cleared

T = TypeVar("T")

_COMPLAINT_BYTES = 2000
_FAREWELL_SECONDS = 1.0  # between the end of its input and its own
# Some libraries run `npm install` on first use, which would retry for a minute before it fails.
_OFFLINE = {"npm_config_offline": "true"}
_UNCONFINED_ENV = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER")


class LocalServers:
    """The kernel's `Launcher`."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._sandboxes = kernel, kernel.part(Sandboxes)

    async def launch(self, bundle: Bundle, server: str, task: Task | None) -> "LocalServer":
        running = Running(bundle, task, server)
        with ExitStack() as theirs, ExitStack() as ours:
            (given, stdin), (stdout, printed), (stderr, logged) = os.pipe(), os.pipe(), os.pipe()
            for far, near in ((given, stdin), (printed, stdout), (logged, stderr)):
                theirs.callback(os.close, far)
                ours.callback(os.close, near)
            await self._start(running, server, (given, printed, logged))
            return LocalServer(running, (stdin, stdout, stderr), ours.pop_all())

    async def _start(self, running: Running, name: str, streams: Streams) -> None:
        bundle, home = running.bundle, self._kernel.home
        server = bundle.servers[name]
        env = await filled(server.env, partial(self._kernel.point.broker.secret, bundle.tenant))
        if server.sandbox == "none":
            command = (server.code or server.command[0], *server.command[1:])
            begin = partial(_Unconfined.start, command, bundle.folder, env, streams)
            await self._sandboxes.start(running, begin)
            return
        pinned = await asyncio.to_thread(code.verified, server.code, home)
        spec = Spec(
            command=pinned.command,
            state=str(home),
            cwd=bundle.folder,
            env=_OFFLINE | env | pinned.env,
            mounts=(*pinned.mounts, *declared(bundle, server, home)),
            links=pinned.links,
            tier=server.sandbox,
        )
        fetches = any(
            argument.kind == "url"
            for tool in bundle.tools.values()
            if tool.server == name and not is_method(tool.name)
            for argument in tool.arguments.values()
        )
        networked = fetches or bool(server.network)
        await self._sandboxes.confine(running, spec, streams, networked=networked)


class LocalServer:
    def __init__(self, running: Running, pipes: Streams, closing: ExitStack) -> None:
        self.stdin, self.stdout, self._stderr = pipes
        self._running, self._closing, self._said = running, closing, b""
        os.set_blocking(self._stderr, False)
        asyncio.get_running_loop().add_reader(self._stderr, self._listen)

    async def serve(self, cleared: Cleared, send: Callable[[], Awaitable[T]]) -> T:
        running = self._running
        with running.call(), running.exits.opened(cleared) if running.exits else nullcontext():
            if running.workspace:
                await running.workspace.settle()
            result = await send()
            if running.workspace:
                await running.workspace.settle()
            return result

    def complaint(self) -> str:
        return self._said.decode(errors="replace").strip()

    async def wait(self) -> int:
        return await self._running.processes.wait()

    async def close(self) -> None:
        if self._stderr >= 0:
            self._listen()
            asyncio.get_running_loop().remove_reader(self._stderr)
            self._stderr = -1
            self._closing.close()
        try:
            await asyncio.wait([self._running.over], timeout=_FAREWELL_SECONDS)
        finally:
            await self._running.processes.kill()
        await asyncio.wait([self._running.over])

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            if said := os.read(self._stderr, 1 << 16):
                self._said = (self._said + said)[-_COMPLAINT_BYTES:]
            else:
                asyncio.get_running_loop().remove_reader(self._stderr)


class _Unconfined:
    """A server with `sandbox = "none"`. Signals to its process group are all that holds it."""

    def __init__(self, child: asyncio.subprocess.Process) -> None:
        self._child = child

    @classmethod
    async def start(
        cls, command: tuple[str, ...], folder: str, env: Mapping[str, str], streams: Streams
    ) -> "_Unconfined":
        usual = {name: os.environ[name] for name in _UNCONFINED_ENV if name in os.environ}
        try:
            child = await asyncio.create_subprocess_exec(
                *command,
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                cwd=folder,
                env={**usual, **env},
                # In the kernel's session, so that it is hung up on if the kernel dies in a stop.
                preexec_fn=os.setpgrp,
            )
        except OSError as error:
            reason = f"{command[0]} cannot be run: {error.strerror}."
            raise Refused("server.unavailable", reason, "Run `narrows apply`.") from None
        return cls(child)

    async def wait(self) -> int:
        status = await self._child.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, signal.SIGKILL)  # what it left behind
        return status

    def signal(self, number: int) -> None:
        if self._child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)

    async def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    async def kill(self) -> None:
        self.signal(signal.SIGKILL)
        await self._child.wait()

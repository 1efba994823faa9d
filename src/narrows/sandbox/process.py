"""Starting a sandbox, and freezing, thawing and killing it."""

import asyncio
import contextlib
import functools
import marshal
import os
import resource
import shutil
import signal
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from msgspec.structs import replace

from narrows.contract.manifest import Tier
from narrows.contract.refusal import Refused
from narrows.sandbox import gvisor, mounts, seccomp
from narrows.sandbox.freezer import Freeze
from narrows.sandbox.spec import INSIDE, KERNEL_HOST, PATH, Spec

Streams = tuple[int, int, int]

FIRST = f"{INSIDE}/first.pyc"
START_SECONDS = 30
UNCONFINED = 'A server can also be remote, or run unconfined with `sandbox = "none"`.'
NAMESPACES = (
    "Allow user namespaces. On Ubuntu, load the AppArmor profile bwrap-userns-restrict, or run "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Elsewhere, run "
    "`sudo sysctl user.max_user_namespaces=15000 kernel.unprivileged_userns_clone=1`. "
    "A container must allow them in its seccomp and AppArmor profiles."
)
# What a failed start printed, and what to do about it.
REMEDIES = {
    "namespace": NAMESPACES,
    "uid map": NAMESPACES,
    "RTM_NEW": NAMESPACES,
    "mount proc": "Start the container with `--security-opt systempaths=unconfined`.",
    "Unknown option": "Install bubblewrap 0.10 or later, or your distribution's patched one.",
    "Landlock": "Use Linux 5.19 or later, with `landlock` in the `lsm=` boot parameter.",
    "": "See `narrows doctor`.",
}


def require(tier: Tier) -> str:
    """Refuse if this machine lacks the tier's programs. Return the path of bubblewrap."""
    if sys.platform != "linux":
        raise Refused(
            "sandbox.unavailable",
            "Sandboxes need Linux.",
            f"Run narrows in a Linux virtual machine, or in WSL 2. {UNCONFINED}",
        )
    bwrap = shutil.which("bwrap", path=PATH)  # the user's PATH may lead into a project
    if bwrap is None:
        raise Refused(
            "sandbox.unavailable",
            "The sandbox needs bubblewrap, which is not installed.",
            f"Install it (`apt install bubblewrap`, or `dnf install bubblewrap`). {UNCONFINED}",
        )
    if tier == "gvisor":
        gvisor.find()
    return bwrap


class Sandbox:
    """A running sandbox. All of it ends when its command does, or the kernel."""

    def __init__(
        self, bwrap: subprocess.Popen[bytes], pid: int, ports: dict[int, socket.socket]
    ) -> None:
        self.pid = pid  # of its first process
        self.ports = ports  # listening sockets, for the caller to serve and close
        self.tunnels: dict[str, socket.socket] = {}  # likewise, by HOST:PORT
        self._bwrap = bwrap
        self._first = os.pidfd_open(pid)
        self._freeze: Freeze | None = None
        self.ended: asyncio.Task[int] = asyncio.create_task(self._watch())

    async def wait(self) -> int:
        """The exit status, as a shell gives it, once no process is left."""
        return await asyncio.shield(self.ended)

    def signal(self, number: int) -> None:
        if self._first >= 0:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._first, number)

    async def freeze(self) -> None:
        """Return when nothing in the sandbox can run. One that will not stop is killed."""
        if self.ended.done():
            return
        freeze = self._freeze = self._freeze or Freeze(self.pid)
        stopped = await asyncio.shield(asyncio.wrap_future(freeze.done))
        if not stopped and self._freeze is freeze:
            await self.kill()

    def thaw(self) -> None:
        if self._freeze:
            self._freeze.lift()
            self._freeze = None

    async def kill(self) -> None:
        if self._freeze:
            self._freeze.kill()
        self.signal(signal.SIGKILL)
        self.thaw()
        await self.wait()

    async def _watch(self) -> int:
        bwrap = os.pidfd_open(self._bwrap.pid)
        try:
            await _readable(bwrap)
            self.signal(signal.SIGKILL)
            self.thaw()
            await _readable(self._first)  # Linux ends the first process last
            status = self._bwrap.wait()
            return status if status >= 0 else 128 - status
        finally:
            self.signal(signal.SIGKILL)
            os.close(bwrap)
            os.close(self._first)
            self._first = -1


async def start(spec: Spec, streams: Streams) -> Sandbox:
    """Start the command on these standard streams, which the caller still has to close.

    Call it from a thread that lasts: the sandbox dies with the thread that started it.
    """
    bwrap = require(spec.tier)
    spec = replace(spec, env={**_environment(), **spec.env})
    ports = spec.ports
    with ExitStack() as cleanup:
        listeners: list[socket.socket] = []
        if spec.tier == "gvisor":
            spec, listeners = gvisor.around(spec, cleanup)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        cleanup.enter_context(ours)
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        with theirs:
            child = _spawn(bwrap, spec, streams, theirs.fileno())
        assert child.stderr
        cleanup.enter_context(child.stderr)
        try:
            async with asyncio.timeout(START_SECONDS):
                await _readable(ours.fileno())
        except BaseException:
            child.kill()
            child.wait()
            raise
        ready, items, _, _ = ours.recvmsg(16, 1024, socket.MSG_CMSG_CLOEXEC)
        if not ready:
            raise failure((await asyncio.to_thread(child.communicate))[1])
        sent = {kind: data for _, kind, data in items}
        for (fd,) in struct.iter_unpack("i", sent.get(socket.SCM_RIGHTS, b"")):
            listeners.append(socket.socket(fileno=fd))
        pid = struct.unpack_from("i", sent[socket.SCM_CREDENTIALS])[0]
        sandbox = Sandbox(child, pid, dict(zip(ports, listeners, strict=False)))
        sandbox.tunnels = dict(zip(spec.tunnels, listeners[len(ports) :], strict=True))
        ours.send(b"!")  # only now may the command run, and the first process end
        held = cleanup.pop_all()
    sandbox.ended.add_done_callback(lambda _: held.close())
    return sandbox


def failure(printed: bytes) -> Refused:
    """The refusal for a sandbox, or a namespace for one, that could not be set up."""
    said = printed.decode(errors="replace").strip().rpartition("\n")[2]
    remedy = next(remedy for sign, remedy in REMEDIES.items() if sign in said)
    return Refused("sandbox.unavailable", f"The sandbox did not start: {said}", remedy)


def _environment() -> dict[str, str]:
    return {"HOME": str(Path.home()), "LANG": "C.UTF-8", "PATH": PATH}


@functools.cache
def _first() -> bytes:
    """first.py as a .pyc file, so that it is compiled once and not at every start."""
    code = compile(Path(__file__).with_name("first.py").read_bytes(), "first.py", "exec")
    return MAGIC_NUMBER + bytes(12) + marshal.dumps(code)


def _spawn(bwrap: str, spec: Spec, streams: Streams, kernel: int) -> subprocess.Popen[bytes]:
    passed = [os.dup(streams[2])]

    def descriptor(data: bytes) -> str:
        passed.append(os.memfd_create("narrows"))
        os.pwrite(passed[-1], data, 0)
        return str(passed[-1])

    try:
        # runsc needs the calls that seccomp and Landlock refuse, and brings a filter of its own.
        direct = spec.tier != "gvisor"
        # It also makes a user namespace, which root cannot do without a capability.
        uid, gid = (os.getuid(), os.getgid()) if direct else (1, 1)
        limits = {
            resource.RLIMIT_DATA: spec.limits.memory,
            resource.RLIMIT_NPROC: spec.limits.processes,
            resource.RLIMIT_FSIZE: spec.limits.file_size,
        }
        # The plan holds the environment, so it travels in no command line and no `environ`.
        plan = {
            "command": list(spec.command),
            "env": dict(spec.env),
            "cwd": spec.cwd,
            "ports": [*((KERNEL_HOST, port) for port in spec.ports), *spec.tunnels.values()],
            "writable": mounts.writable(spec) if direct else [],
            "limits": {
                resource.RLIMIT_CORE: 0,
                resource.RLIMIT_NOFILE: 1 << 16,
                **(limits if direct else {}),
            },
            "stderr": passed[0],
            "kernel": kernel,
        }
        hosts = [f"{at} {name.rpartition(':')[0]}" for name, (at, _) in spec.tunnels.items()]
        hosts.append("::1 localhost")
        files = {
            "/etc/hosts": "\n".join(["127.0.0.1 localhost narrows", *hosts, ""]).encode(),
            FIRST: _first(),
            **spec.files,
        }
        command = [
            *spec.enter,
            *(bwrap, "--unshare-all", "--unshare-user", "--hostname", "narrows"),
            *("--uid", str(uid), "--gid", str(gid), "--cap-drop", "ALL"),
            *("--die-with-parent", "--as-pid-1"),
            *(("--seccomp", descriptor(seccomp.program())) if direct else gvisor.PROC),
            *mounts.arguments(spec, passed),
        ]
        for path, data in files.items():
            command += ["--perms", "0555", "--file", descriptor(data), path]
        command += ["--remount-ro", "/", mounts.PYTHON, "-IS", FIRST]
        command.append(descriptor(marshal.dumps(plan)))
        return subprocess.Popen(
            command,
            stdin=streams[0],
            stdout=streams[1],
            stderr=subprocess.PIPE,
            pass_fds=(kernel, *passed),
            env={"PATH": PATH},
            cwd="/",
            start_new_session=True,
        )
    finally:
        for fd in passed:
            os.close(fd)


async def _readable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)

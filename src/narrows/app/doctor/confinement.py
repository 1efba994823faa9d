"""Whether the sandbox holds on this machine: one is started, and tries things set out for it."""

import asyncio
import json
import os
import socket
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from narrows.app.doctor.report import Finding, Item, refused
from narrows.contract.bundle import Bundle
from narrows.contract.manifest import Tier
from narrows.contract.refusal import Refused

_SECONDS = 60
_TRIAL = """
import json, os, socket, sys
state, folder, port, processes, tier = sys.argv[1:]
status = open("/proc/self/status").read()

def can(attempt):
    try:
        attempt()
    except OSError:
        return False
    return True

print(json.dumps({
    "read the kernel's state": can(lambda: open(state).close()),
    "write to a read-only folder": can(lambda: open(folder + "/new", "w").close()),
    "reach a port of this machine": can(
        lambda: socket.create_connection(("127.0.0.1", int(port)), 5).close()
    ),
    "see the kernel's process": os.readlink("/proc/self/ns/pid") == processes,
    "hold capabilities": "CapEff:\\t0000000000000000" not in status,
    "make any system call": tier == "process" and "Seccomp:\\t2" not in status,
}))
"""


async def check(bundle: Bundle, home: Path) -> AsyncIterator[Item | Finding]:
    needed = {server.sandbox for server in bundle.servers.values() if server.command}
    tier: Tier
    for tier in ("process", "gvisor"):
        if tier not in needed | {"process"}:
            continue
        try:
            tried = await _trial(tier, home)
        except Refused as refusal:  # with no server in it, only `narrows run` is lost
            yield refused("high" if tier in needed else "low", "sandbox.unavailable", tier, refusal)
            continue
        if breaches := [what for what, could in tried.items() if could]:
            text = f"A program in it could {', and '.join(breaches)}."
            fix = "Run no agent here until it holds. Reinstall bubblewrap, and report this."
            yield Finding("high", "sandbox.breached", tier, text, fix)
        else:
            yield Item("sandbox", tier, f"held against {len(tried)} trials")


async def _trial(tier: Tier, home: Path) -> dict[str, bool]:
    from narrows.sandbox import mounts, process
    from narrows.sandbox.spec import Mount, Spec

    process.require(tier)
    with (
        tempfile.NamedTemporaryFile(dir=home) as canary,
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile() as output,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        words = (canary.name, folder, str(listener.getsockname()[1]))
        spec = Spec(
            command=(
                mounts.PYTHON,
                "-IS",
                "-c",
                _TRIAL,
                *words,
                os.readlink("/proc/self/ns/pid"),
                tier,
            ),
            state=str(home),
            mounts=(Mount(folder, folder),),
            tier=tier,
        )
        sandbox = await process.start(spec, (output.fileno(),) * 3)
        try:
            await asyncio.wait([sandbox.ended], timeout=_SECONDS)
        finally:
            await sandbox.kill()
        output.seek(0)
        printed = output.read()
    try:
        return dict(json.loads(printed))
    except ValueError:
        raise process.failure(printed) from None

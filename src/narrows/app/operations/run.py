"""`narrows run`: a new task, whose agent lives in a sandbox for as long as the command waits."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

from narrows.app.door import Visit, door, operation
from narrows.app.sandboxes import Running, Sandboxes, declared
from narrows.app.views import guarded
from narrows.contract.bundle import OPERATOR, Bundle, Sandbox
from narrows.contract.canonical import Object, digest
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.sandbox import agent, network
from narrows.sandbox.spec import Spec


@operation
async def start(
    visit: Visit, grant: str, command: list[str], cwd: str, env: dict[str, str], browser: bool
) -> Object:
    """The visit brings the three standard streams, and then the number of each signal.

    `command` is in hexadecimal, since an argument need not be text.
    """
    kernel = visit.kernel
    bundle = await kernel.bundles.current(visit.tenant)
    terms = bundle.sandboxes.get(grant, Sandbox())
    command = [agent.BROWSER] * browser + [os.fsdecode(bytes.fromhex(word)) for word in command]
    mounted = any(Path(cwd).is_relative_to(folder) for folder in terms.read + terms.write)
    spec = Spec(
        command=tuple(command),
        state=str(kernel.home),
        cwd=cwd if mounted else bundle.folder,
        env=terms.env,
        mounts=tuple(declared(bundle, terms, kernel.home)),
    )
    if any(server.protocol == "model" for server in bundle.servers.values()):
        spec = network.with_model(spec)
    home = None if browser else kernel.home / "homes" / bundle.tenant / digest("home", grant)[:16]

    name = os.fsencode(os.path.basename(command[0])).decode(errors="replace")
    task = await kernel.broker.start(
        bundle.tenant, grant, name, OPERATOR, sandboxed=True, home=str(home or "")
    )
    try:
        running = await _attend(visit, bundle, task, spec, home, env)
        killed = running.ended_by
    finally:
        await kernel.broker.end(task.tenant, task.id)
        await kernel.part(Sandboxes).ended(task)
    return {
        "status": await running.over,
        "killed": killed and killed.reason,
        "held": await asyncio.to_thread(running.workspace.held) if running.workspace else [],
    }


async def _attend(
    visit: Visit, bundle: Bundle, task: Task, spec: Spec, home: Path | None, env: dict[str, str]
) -> Running:
    kernel, news = visit.kernel, asyncio.Queue[bool]()
    socket = kernel.home / "runs" / f"{task.id}.sock"
    socket.parent.mkdir(exist_ok=True)
    running = Running(bundle, task, None, on_freeze=news.put_nowait)
    async with door(kernel, socket, task):
        spec = agent.furnish(spec, home, socket, env, list(guarded(bundle, task)))
        stdin, stdout, stderr = visit.descriptors
        await kernel.part(Sandboxes).confine(running, spec, (stdin, stdout, stderr), networked=True)
        while visit.descriptors:  # or the reader of a pipe would not see its end
            os.close(visit.descriptors.pop())
        relays = [asyncio.create_task(each) for each in (_obey(visit, running), _tell(visit, news))]
        try:
            await running.processes.wait()
        finally:
            for relay in relays:
                relay.cancel()
            await running.processes.kill()
            await asyncio.wait([*relays, running.over])
    return running


async def _obey(visit: Visit, running: Running) -> None:
    """A frozen sandbox cannot take a signal, so then any signal ends it."""
    with suppress(Refused):
        while (number := await visit.receive()) in signal.valid_signals() and not running.frozen:
            running.processes.signal(number)
    await running.processes.kill()


async def _tell(visit: Visit, news: asyncio.Queue[bool]) -> None:
    with suppress(OSError):
        while True:
            await visit.send({"frozen": await news.get()})

"""Every running sandbox, held to its tenant's lease (I5): a stop freezes, a revocation kills."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from narrows.app.kernel import Kernel
from narrows.contract.bundle import Bundle, Sandbox
from narrows.contract.lease import STILL_RUNS, STOP, Lease, require_unrevoked
from narrows.contract.manifest import Server
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.sandbox import mounts, network, process
from narrows.sandbox.spec import Mount, Spec
from narrows.wire.background import Background

if TYPE_CHECKING:
    from narrows.app.exits import Exits
    from narrows.app.views import Views
    from narrows.sandbox.workspace import Workspace


class Processes(Protocol):
    async def wait(self) -> int: ...
    def signal(self, number: int) -> None: ...
    async def freeze(self) -> None: ...
    def thaw(self) -> None: ...
    async def kill(self) -> None: ...


@dataclass(eq=False)
class Running:
    """The processes of one server, or of the agent if `server` is None, and what they hold."""

    bundle: Bundle
    task: Task | None
    server: str | None
    on_freeze: Callable[[bool], None] = lambda frozen: None
    resources: AsyncExitStack = field(default_factory=AsyncExitStack)
    workspace: "Workspace | None" = None
    exits: "Exits | None" = None
    frozen: bool = False
    ended_by: Refused | None = None
    calls: int = 0
    processes: Processes = field(init=False)
    over: asyncio.Task[int] = field(init=False)  # the exit status, once all is released

    @property
    def names(self) -> tuple[str, ...]:
        """A server belongs to the whole tree, whichever of its tasks first called it."""
        own, task = (f"server:{self.server}",) if self.server else (), self.task
        if task is None:
            return own
        agent = (*task.delegators, task.agent)[0]
        root = replace(task, id=task.root, agent=agent, grants=task.grants[:1])
        return (*own, *replace(root, ancestors=(), delegators=()).names)

    def terms(self, bundle: Bundle) -> Server | Sandbox | None:
        if self.server:
            return bundle.servers.get(self.server)
        assert self.task
        grant = self.task.grants[0]
        return bundle.sandboxes.get(grant, Sandbox()) if grant in bundle.grants else None

    @contextmanager
    def call(self) -> Iterator[None]:
        self.calls += 1
        try:
            yield
        finally:
            self.calls -= 1
            if self.ended_by and not self.calls:
                self.processes.signal(9)


class Sandboxes:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._running: set[Running] = set()
        self._turn = asyncio.Lock()  # so that no start slips past a stop
        self._reviews = Background()
        if kernel.role != "gateway":  # which hears of a change only by its lease
            kernel.broker.on_change.append(self.review)
        kernel.point.on_lease.append(self._review_soon)
        kernel.closing.push_async_callback(self._close)

    async def confine(
        self, running: Running, spec: Spec, streams: process.Streams, *, networked: bool
    ) -> None:
        """Start `spec` on the tree's view of its folders, behind the egress proxy."""
        kernel, bundle, task = self._kernel, running.bundle, running.task
        terms = running.terms(bundle)
        assert terms
        process.require(spec.tier)
        try:
            if terms.read or terms.write:
                view = kernel.part(_views).of(bundle, task)
                running.workspace = workspace = await running.resources.enter_async_context(view)
                root = workspace.inside(Path("/")) if workspace.enter else "/"
                spec = replace(spec, enter=tuple(workspace.enter), root=root)
            if networked and task:
                from narrows.app.exits import Exits

                running.exits = Exits(kernel, bundle, task, running.server)
                running.resources.push_async_callback(running.exits.close)
            elif running.server and terms.network:
                from narrows.app.trial import trial_exits

                trial = trial_exits(kernel, bundle, running.server)
                running.exits = await running.resources.enter_async_context(trial)
            if running.exits and running.server:
                spec = network.with_egress(spec, running.exits.authority, None)
                spec = network.with_tunnels(spec, terms.network)
            elif running.exits:
                spec = network.with_egress(spec, running.exits.authority, terms.network)
        except BaseException:
            await running.resources.aclose()
            raise
        await self.start(running, partial(_connected, running, spec, streams))

    async def start(self, running: Running, begin: Callable[[], Awaitable[Processes]]) -> None:
        try:
            async with self._turn:
                if running.task:
                    tenancy = self._kernel.point.tenancy(running.task.tenant)
                    await self._require_terms(running, await tenancy.lease())
                    tenancy.admit(running.names)
                running.processes = await begin()
                self._running.add(running)
                running.over = asyncio.create_task(self._outlast(running))
        except BaseException:
            await running.resources.aclose()
            raise

    async def review(self, tenant: str) -> None:
        """When this returns, nothing runs that the lease in hand does not cover."""
        await self._review_all(tenant)
        async with self._turn:  # again, for one that was just starting
            await self._review_all(tenant)

    def bundles(self) -> list[Bundle]:
        """Those under which something is running."""
        return [running.bundle for running in self._running]

    async def ended(self, task: Task) -> None:
        """Wait until the sandboxes of a task that has ended have let go of everything."""
        for running in list(self._running):
            if running.task and running.task.root == task.id:
                await asyncio.wait([running.over])

    async def _review_all(self, tenant: str) -> None:
        concerned = [each for each in self._running if tenant in (each.bundle.tenant, "*")]
        await asyncio.gather(*map(self._review, concerned))

    async def _review(self, running: Running) -> None:
        keeper = self._kernel.point.tenancy(running.bundle.tenant).keeper
        passing = {STOP, *(name for name in running.names if name.startswith("suspended:"))}
        try:
            if lease := keeper.lease:
                require_unrevoked(lease.denied - passing, running.names)
                if running.task:
                    await self._require_terms(running, lease)
        except Refused as refusal:
            running.ended_by = refusal
        # A lease that could not be renewed, or has run out, may be hiding a stop or a narrowing.
        halted = bool(keeper.lease and passing & keeper.lease.denied)
        halted |= bool(running.task and (keeper.trouble or not STILL_RUNS[keeper.health()]))
        # An effect that has been sent completes first, unless it is frozen and so cannot.
        if running.ended_by and (halted or running.frozen or not running.calls):
            await running.processes.kill()
            return
        if halted != running.frozen:
            running.frozen = halted
            running.on_freeze(halted)
        if halted:
            await running.processes.freeze()
        else:
            running.processes.thaw()

    async def _require_terms(self, running: Running, lease: Lease) -> None:
        """I1: a narrowing reaches live tasks, and a mount cannot be taken from a running one."""
        bundle = running.bundle
        if lease.bundle > bundle.version:
            bundle = await self._kernel.bundles.version(bundle.tenant, lease.bundle)
            old, new = running.terms(running.bundle), running.terms(bundle)
            if not (old and new and _covers(new, old)):
                reason = "The sandbox has more than the applied config now gives it."
                raise Refused("sandbox.narrowed", reason, "Start it again.")
        require_unrevoked(lease.denied - {STOP}, bundle.revocable)

    def _review_soon(self, tenant: str) -> None:
        if self._running:
            self._reviews.spawn(self.review(tenant))

    async def _outlast(self, running: Running) -> int:
        try:
            async with running.resources:
                return await running.processes.wait()
        finally:
            self._running.discard(running)

    async def _close(self) -> None:
        for running in list(self._running):
            await running.processes.kill()
            await asyncio.wait([running.over])


def declared(bundle: Bundle, terms: Server | Sandbox, home: Path) -> Iterator[Mount]:
    for path in dict.fromkeys((*terms.read, *terms.write)):
        place = str(Path(bundle.folder, path))
        mounts.exposable(place, str(home))
        yield Mount(place, place, writable=path in terms.write)


def _covers(new: Server | Sandbox, old: Server | Sandbox) -> bool:
    def within(paths: tuple[str, ...], folders: tuple[str, ...]) -> bool:
        return all(any(map(Path(path).is_relative_to, folders)) for path in paths)

    return (
        within(old.write, new.write)
        and within(old.read, new.read + new.write)
        and all(new.env.get(name) == value for name, value in old.env.items())
        and set(getattr(old, "reveal", ())) <= set(getattr(new, "reveal", ()))
        and _tier(old) == _tier(new)
    )


def _tier(terms: Server | Sandbox) -> str:
    return terms.sandbox if isinstance(terms, Server) else "process"


async def _connected(running: Running, spec: Spec, streams: process.Streams) -> Processes:
    box = await process.start(spec, streams)
    if running.exits:
        try:
            egress, model = box.ports[network.EGRESS_PORT], box.ports.get(network.MODEL_PORT)
            await running.exits.serve(egress, model, box.tunnels)
        except BaseException:
            await box.kill()
            raise
    return box


def _views(kernel: Kernel) -> "Views":
    from narrows.app.views import Views  # only Linux can import it

    return Views(kernel.home)

"""Sets the example up in a folder of its own: project, kernel, services and people."""

import asyncio
import json
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.applications import Starlette

from narrows.app import resource_api
from narrows.app.approvals import approvals
from narrows.app.door import door, tenant_of
from narrows.app.kernel import Kernel
from narrows.app.operations.apply import apply_file
from narrows.broker.approvals.case import Case
from narrows.broker.approvals.terminal import TerminalKey
from narrows.demo.office import Office
from narrows.demo.payments import Payments
from narrows.resource import Guard
from narrows.wire.home import SOCKET

EXAMPLE = Path(__file__).parent / "example"
AUDIENCE = "payments-api"


@dataclass
class Stage:
    kernel: Kernel
    tenant: str
    project: Path
    url: str  # of the services
    office: Office
    payments: Payments
    _keys: dict[str, TerminalKey]

    async def enrol(self, person: str) -> None:
        key = self._keys[person] = TerminalKey()
        await approvals(self.kernel).approvers.add_terminal(self.tenant, person, key.public)

    async def approve(self, id: str, person: str) -> Case | None:
        """The terminal ceremony, with a key that the demo holds for the person."""
        service = approvals(self.kernel)
        ceremony = await service.begin(self.tenant, id, person, None)
        return await service.finish(self.tenant, self._keys[person].prove(ceremony))


@asynccontextmanager
async def stage(folder: Path) -> AsyncIterator[Stage]:
    home, project = folder / "home", folder / "invoices"
    home.mkdir(mode=0o700)
    tenant, office = tenant_of(str(project)), Office(home / "callback.pem")
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        _write_project(project, url)
        await stack.enter_async_context(serving(app := Starlette(routes=office.routes), listener))
        kernel = await stack.enter_async_context(Kernel(home))
        await stack.enter_async_context(door(kernel, home / SOCKET))

        # What an operator does with `narrows secret set`, `apply` and `resource add`.
        for name, value in office.secrets.items():
            await kernel.broker.secrets.set(tenant, name, value)
        await apply_file(kernel, project / "narrows.toml", tenant)
        credential = await resource_api.enrol(kernel, tenant, AUDIENCE)

        guard = Guard(
            await resource_api.issuer(kernel, tenant), audience=AUDIENCE, credential=credential
        )
        await stack.enter_async_context(guard.lifespan())
        payments = Payments(guard, office.vendors)
        app.mount("/pay", Starlette(routes=payments.routes))
        yield Stage(kernel, tenant, project, url, office, payments, {})


def _write_project(project: Path, url: str) -> None:
    shutil.copytree(
        EXAMPLE,
        project,
        copy_function=shutil.copyfile,
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    text = (project / "narrows.toml").read_text().replace('"python"', json.dumps(sys.executable))
    for host in ("llm", "pay", "erp", "treasury"):
        text = text.replace(f"https://{host}.example.com", f"{url}/{host}")
    (project / "narrows.toml").write_text(text)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


@asynccontextmanager
async def serving(app: Starlette, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, timeout_graceful_shutdown=1
    )
    serving = asyncio.create_task((server := _Server(config)).serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving

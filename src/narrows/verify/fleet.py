"""A real fleet on this machine: a process for each role, and links between them that can be cut."""

import asyncio
import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cryptography.fernet import Fernet

from narrows.contract.refusal import Refused

TENANT = "fleet"
_PATIENCE = 90  # seconds for a process to start


class Link:
    """Passes TCP on to a loopback port, unless it is cut."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or it adds 40 ms
        self.port, self.to = self._listener.getsockname()[1], 0
        self._whole, self._ends = True, set[asyncio.StreamWriter]()

    async def open(self) -> Self:
        self._server = await asyncio.start_server(self._pass, sock=self._listener)
        return self

    def cut(self) -> None:
        self._whole = False
        for end in self._ends:
            end.transport.abort()

    def mend(self) -> None:
        self._whole = True

    def close(self) -> None:
        self.cut()
        self._server.close()

    async def _pass(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            if self._whole:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.to)
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        writer.transport.abort()

    async def _copy(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        self._ends.add(sink)
        with suppress(OSError):
            while self._whole and (chunk := await source.read(2**16)):
                sink.write(chunk)
                await sink.drain()
        self._ends.discard(sink)
        sink.transport.abort()


class Member:
    """One process. Started again, it has the same home and ports."""

    def __init__(self, home: Path, words: list[str], settings: dict[str, str]) -> None:
        self.home, self._words = home, words
        self.env = os.environ | {"NARROWS_HOME": str(home), "NARROWS_TENANT": TENANT} | settings
        self.ports = {"listen": 0, "peer-listen": 0}
        self.url = ""

    async def start(self) -> None:
        ports = [f"--{name}=127.0.0.1:{port}" for name, port in self.ports.items()]
        with self._errors.open("ab") as errors:
            self._process = await self._spawn("serve", *self._words, *ports, stderr=errors)
        if "gateway" not in self._words:
            self.ports["peer-listen"] = int((await self._told())["peer"].rpartition(":")[2])

    async def serving(self) -> None:
        """A broker and a gateway serve once there is a bundle."""
        told = await self._told()
        self.ports["listen"] = int(told["port"])
        self.url = f"http://localhost:{told['port']}"

    async def ask(self, *words: str, input: str = "") -> list[Any]:
        """Runs a command there, as its operator."""
        command = await self._spawn(*words, stderr=asyncio.subprocess.PIPE)
        out, errors = await command.communicate(input.encode())
        if command.returncode:
            raise Refused("fleet.command", f"`narrows {words[0]}` failed: {errors.decode()}")
        return [json.loads(line) for line in out.splitlines()]

    async def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.wait()

    async def leave(self) -> int:
        self._process.terminate()
        return await self._process.wait()

    @property
    def _errors(self) -> Path:
        return self.home.with_suffix(".log")

    async def _spawn(self, *words: str, stderr: Any) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "narrows", *words, "--json"),
            cwd=self.home.parent / "project",
            env=self.env,
            stdin=pipe,
            stdout=pipe,
            stderr=stderr,
        )

    async def _told(self) -> Any:
        assert self._process.stdout
        if line := await asyncio.wait_for(self._process.stdout.readline(), _PATIENCE):
            return json.loads(line)
        raise Refused("fleet.start", f"{self.home.name} did not start: {self._errors.read_text()}")


class Fleet:
    """`links` are "broker-control", "gateway-broker" and "guard-broker". With several brokers,
    gateways reach them directly.
    """

    def __init__(self, folder: Path, databases: tuple[str, str] = ("sqlite", "sqlite")) -> None:
        self._folder, self._databases = folder, databases
        self._config = folder / "project" / "narrows.toml"
        self._config.parent.mkdir(exist_ok=True)
        self.members: list[Member] = []
        self.brokers: list[Member] = []
        self.gateways: list[Member] = []
        self.links: dict[str, Link] = {}

    async def __aenter__(self) -> Self:
        for name in ("broker-control", "gateway-broker", "guard-broker"):
            self.links[name] = await Link().open()
        self.issuer = f"http://localhost:{self.links['guard-broker'].port}"
        return self

    async def __aexit__(self, *failure: object) -> None:
        await asyncio.gather(*(member.kill() for member in self.members))
        for link in self.links.values():
            link.close()

    async def start(self, config: str, *, brokers: int = 1, gateways: int = 1) -> None:
        above, below = self.links["broker-control"], self.links["gateway-broker"]
        [self.control] = await self._add("control", 1, [], self._stored(0))
        above.to = self.control.ports["peer-listen"]

        settings = self._stored(1) | await _invitation(self.control, brokers)
        words = [_peer(above.port), f"--url={self.issuer}"]
        self.brokers = await self._add("broker", brokers, words, settings)
        ports = [broker.ports["peer-listen"] for broker in self.brokers]
        below.to = ports[0]

        words = [_peer(port) for port in (ports if brokers > 1 else [below.port])]
        settings = await _invitation(self.brokers[0], gateways)
        self.gateways = await self._add("gateway", gateways, words, settings)
        await self.apply(config)
        await asyncio.gather(*(member.serving() for member in self.brokers + self.gateways))
        self.links["guard-broker"].to = self.brokers[0].ports["listen"]

    async def apply(self, config: str) -> None:
        self._config.write_text(config)
        await self.brokers[0].ask("apply", "--yes")

    def _stored(self, which: int) -> dict[str, str]:
        key = Fernet.generate_key().decode()
        return {"NARROWS_DATABASE": self._databases[which], "NARROWS_SEAL_KEY": key}

    async def _add(
        self, role: str, count: int, words: list[str], settings: dict[str, str]
    ) -> list[Member]:
        homes = [self._folder / f"{role}{n}" for n in range(count)]
        # The servers of these fleets are on loopback, which a shared host opens only by name.
        settings |= {"NARROWS_HOST_PRIVATE": "127.0.0.0/8"}
        added = [Member(home, ["--role", role, *words], settings) for home in homes]
        starts = await asyncio.gather(*(each.start() for each in added), return_exceptions=True)
        self.members += added
        for failure in filter(None, starts):
            raise failure
        return added


def _peer(port: int) -> str:
    return f"--peer=https://127.0.0.1:{port}"


async def _invitation(host: Member, uses: int) -> dict[str, str]:
    [made] = await host.ask("component", "invite", f"--uses={uses}")
    return {"NARROWS_INVITATION": made["invitation"]}

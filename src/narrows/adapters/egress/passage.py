"""Whose traffic it is, and all that the kernel knows about that: its rules, credentials, budget."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from narrows.adapters.egress.messages import Asked
from narrows.contract.bundle import Bundle, Credential
from narrows.contract.canonical import Object
from narrows.contract.constraint import admits
from narrows.contract.grant import Grant, Permit
from narrows.contract.kinds import Place, Value, read
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point
from narrows.wire.dialer import Dialer
from narrows.wire.secrets import filled
from narrows.wire.upstream import Cleared, Forward

_CONNECT = read("id", "CONNECT", Place())
_MOST_IN_ADVANCE = 16 << 20


class Passage:
    """For one sandbox: that of a task's agent, or of one of its servers."""

    def __init__(self, point: Point, task: Task, server: str | None) -> None:
        self.point, self.task, self._server = point, task, server
        self._action = "network.server" if server else "network.request"
        self._in_hand: Counter[tuple[str, ...]] = Counter()  # origins of the calls being served
        self._relying: dict[asyncio.Task[object], tuple[str, ...]] = {}
        self._credit = self._paid = 0

    async def call(self, asked: Asked, forward: Forward) -> None:
        arguments: Object = {"method": asked.method, "url": asked.url.text, "sends": asked.sends}
        origin, running = asked.url.parts[:3], asyncio.current_task()
        assert running
        if self._server:
            arguments |= {"server": self._server, "asked": origin in self._in_hand}
        if origin in self._in_hand:
            self._relying[running] = origin
        try:
            await self.point.call(self.task, self._action, arguments, forward)
        finally:
            self._relying.pop(running, None)

    async def refuse(self, refusal: Refused) -> Refused:
        return await self.point.refuse(self.task, self._action, refusal)

    @contextmanager
    def serving(self, cleared: Cleared) -> Iterator[None]:
        """A server reaches the origins of a call's URLs for as long as it serves that call."""
        origins = Counter(each.parts[:3] for each in cleared.targets if each.kind == "url")
        self._in_hand += origins
        try:
            yield
        finally:
            self._in_hand -= origins
            for running, origin in self._relying.items():
                if origin not in self._in_hand:
                    running.cancel()

    async def pay(self, size: int) -> None:
        """I6: no byte moves unpaid. A busy sandbox pays ahead, by an eighth of what it has used."""
        while (owed := size - self._credit) > 0:
            amount = max(owed, min(self._paid // 8, _MOST_IN_ADVANCE))
            try:
                await self.point.broker.charge(self.task, "bytes", amount)
            except Refused:
                await self.point.broker.charge(self.task, "bytes", amount := owed)
            self._credit += amount
            self._paid += amount
        self._credit -= size

    async def tunnels(self, url: Value) -> bool:
        """Whether a rule is for a tunnel here, and no credential has to be put inside it."""
        view = await self.point.view(self.task)
        return not any(
            option.pattern and option.pattern.head[1:3] == url.parts[1:3]
            for credential in self._credentials(view.bundle)
            for option in credential.url
        ) and any(
            admits(permit.targets.get("method", ()), _CONNECT)
            and admits(permit.targets.get("url", ()), url)
            for permit in self._permits(view.authority.grant)
        )

    async def credentials(self, bundle: Bundle, url: Value) -> tuple[dict[str, str], list[str]]:
        """The headers to add, and the secrets in them."""
        headers: dict[str, str] = {}
        secrets: list[str] = []

        async def secret(name: str) -> str:
            value = (await self.point.broker.secret(self.task.tenant, name)).strip()
            secrets.append(value)
            return value

        for credential in self._credentials(bundle):
            if admits(credential.url, url):
                headers |= await filled(credential.headers, secret)
        return headers, secrets

    def dialer(self, bundle: Bundle) -> Dialer:
        """It knows the origins that the operator wrote. A delegation's words name no address."""
        grant = bundle.grants[self.task.grants[0]]
        permits, named = self._permits(grant), []
        for action, more in grant.permits.items():
            if bundle.tools[action].server == self._server:
                permits += more
        for option in (o for permit in permits for c in permit.targets.values() for o in c):
            match option.pattern and option.pattern.kind == "url" and option.pattern.head:
                case ("http" | "https" as scheme, str(host), str(port), *_):
                    named.append(f"{scheme}://{host}:{port}")
        return Dialer(*named, private=bundle.network.private)

    def _permits(self, grant: Grant) -> list[Permit]:
        permits, server = grant.permits.get(self._action, ()), read("id", self._server, Place())
        return [p for p in permits if not self._server or admits(p.targets["server"], server)]

    def _credentials(self, bundle: Bundle) -> list[Credential]:
        if self._server:
            return [each for each in bundle.network.credentials if self._server in each.servers]
        return [each for each in bundle.network.credentials if self.task.grants[-1] in each.grants]

"""The two places that a task can come from: `narrows serve`, and this machine's own kernel."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from narrows.client.errors import Denied
from narrows.client.line import Line, refusal
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.wire.link import Link, ask

_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
_JWT = "urn:ietf:params:oauth:token-type:jwt"


class Remote:
    """The agent proves who it is, and exchanges that and a person's token for a task (RFC 8693)."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._settings, self._attesting = settings, asyncio.Lock()
        self._join_token = settings.get("NARROWS_JOIN_TOKEN", "")
        self._svid, self._until = "", 0.0

    async def open(self) -> str:
        """In a fleet, the broker issues tasks and a gateway serves them."""
        self._line = Line(self._settings["NARROWS_URL"], self._settings.get("NARROWS_KEY_FILE", ""))
        return self._settings.get("NARROWS_GATEWAY_URL") or self._line.url

    async def start(self, grant: str, user: str | None) -> tuple[str, str]:
        async with self._attesting:
            if time.time() >= self._until:
                attested = await self._attest()
                self._svid, self._until = attested["svid"], time.time() + attested["expires_in"] / 2
                self._join_token = attested.get("join_token") or ""
        form = {"grant_type": _EXCHANGE, "scope": grant, "subject_token_type": _JWT}
        if user is None:
            form["subject_token"] = self._svid
        else:
            form |= {"subject_token": user, "actor_token": self._svid, "actor_token_type": _JWT}
        issued = await self._line.ask("POST", "/oauth/token", form=form)
        return issued["task"], issued["access_token"]

    async def close(self) -> None:
        await self._line.close()

    async def _attest(self) -> Object:
        if not (agent := self._settings.get("NARROWS_AGENT")):
            remedy = "Set it to a name under [agents]."
            raise Denied("client.agent", "NARROWS_AGENT is not set.", remedy)
        form = {"workload": f"agent/{agent}"}
        try:
            if path := self._settings.get("NARROWS_WORKLOAD_SOCKET"):
                return await _ask_socket(path, form)
            if path := self._settings.get("NARROWS_TOKEN_FILE"):  # read each time: it is rotated
                form["token"] = Path(path).read_text().strip()
        except OSError as error:
            raise Denied("client.agent", f"{path} cannot be used: {error.strerror}.") from None
        if self._join_token:
            form["join_token"] = self._join_token
        return await self._line.ask("POST", "/identity/svid", form=form)


class Local:
    """Whoever can open the kernel's socket is the operator, and needs no other proof."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._config = settings.get("NARROWS_CONFIG")
        self._who = {
            "agent": settings.get("NARROWS_AGENT") or "local",
            "principal": settings.get("NARROWS_PRINCIPAL"),
        }

    async def open(self) -> str:
        """The kernel starts if need be, and stays for as long as the link does."""
        self._link = link = await _blocking(partial(Link, self._config, "client.attend"))
        return str(await _blocking(lambda: next(iter(link))))

    async def start(self, grant: str, user: str | None) -> tuple[str, str]:
        asked = {"grant": grant, "user": user, **self._who}
        started = await _blocking(partial(ask, self._config, "client.start", **asked))
        return started["id"], started["credential"]

    async def close(self) -> None:
        with suppress(OSError, Refused):  # the kernel has gone first
            self._link.send(None)
            await _blocking(self._link.result)


async def _blocking(work: Callable[[], Any]) -> Any:
    try:
        return await asyncio.to_thread(work)
    except Refused as refused:
        raise Denied(refused.code, refused.reason, refused.remedy) from None


async def _ask_socket(path: str, message: dict[str, str]) -> Object:
    reader, writer = await asyncio.open_unix_connection(path)
    with closing(writer):
        writer.write(json.dumps(message).encode() + b"\n")
        said: Object = json.loads(await reader.readline() or b"{}")
    if "svid" not in said:
        raise refusal(said)
    return said

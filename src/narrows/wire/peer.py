"""The line from a gateway to the brokers, or from a broker to control.

Each end knows the other: the caller by a certificate that its invitation pins, and the callee by
the credential that it gave out when the invitation was used.
"""

import asyncio
import re
from collections import OrderedDict
from functools import cache
from pathlib import Path
from typing import Literal

import aiohttp
import msgspec
from msgspec import Struct

from narrows.contract.lease import Timing
from narrows.contract.refusal import Refused
from narrows.wire.clock import Clock
from narrows.wire.credentials import Presented, Terms
from narrows.wire.dialer import Dialer
from narrows.wire.files import write_durably
from narrows.wire.roles import Broker, Unreachable
from narrows.wire.upstream import Unsent

INVITATION = "narrows-invitation-v1"

_ANY_RANGE = ("0.0.0.0/0", "::/0")  # the operator named the peer, and its certificate is pinned
_PATIENCE = 5  # seconds, beyond those that a call is asked to wait
_SHUN_SECONDS = 0.5
_MAX_CALLERS = 20_000


class Membership(Struct, frozen=True):
    certificate: str  # its SHA-256
    id: str
    credential: str
    roots: str = ""  # to pin: control's, and for a gateway then "~" and the broker's
    format: Literal[1] = 1


class Peer:
    def __init__(self, role: str, urls: list[str], clock: Clock) -> None:
        if not urls or not all(re.fullmatch(r"https://[\w.:\[\]-]+", url) for url in urls):
            reason = f"This role has to know where the {role} listens for components."
            raise Refused("fleet.peer", reason, "Add --peer https://HOST:PORT, once for each.")
        self._role, self._clock = role, clock
        self._shunned = dict.fromkeys(urls, 0.0)  # until when, after it did not answer
        self._session = Dialer(private=_ANY_RANGE).session()
        self.membership = Membership("", "", "")

    async def join(self, file: Path, invitation: str) -> None:
        """Uses the invitation on the first start."""
        if file.exists():
            self.membership = msgspec.json.decode(file.read_bytes(), type=Membership)
            return
        if not (
            found := re.fullmatch(
                rf"{INVITATION}\.([0-9a-f]{{64}})\.([^~]+)~(\S+)", invitation.strip()
            )
        ):
            remedy = f"Run `narrows component invite` at the {self._role}; set NARROWS_INVITATION."
            raise Refused("fleet.invitation", "This component has not been admitted.", remedy)
        self.membership = Membership(found[1], "", found[2])
        id, credential = msgspec.json.decode(await self.send("join", b"{}"))
        self.membership = Membership(found[1], id, credential, found[3])
        write_durably(file, msgspec.json.encode(self.membership))

    async def send(self, method: str, body: bytes) -> bytes:
        """Tries another replica only if nothing was sent, since a method may not be run twice."""
        cause = "it has only now failed to answer"
        for url, until in sorted(self._shunned.items(), key=lambda each: each[1]):
            if self._clock.steady() < until:
                break
            if until:  # while one call finds out whether it is back, the others do not wait
                self._shunned[url] = self._clock.steady() + _PATIENCE
            try:
                answer = await self._post(url, method, body)
            except (aiohttp.ClientError, TimeoutError, Unsent) as error:
                cause = type(error).__name__
                self._shunned[url] = self._clock.steady() + _SHUN_SECONDS
                if not isinstance(error, _UNSENT):
                    break
            except asyncio.CancelledError:
                self._shunned[url] = until
                raise
            else:
                self._shunned[url] = 0
                return answer
        code = f"kernel.{self._role}_unreachable"
        raise Unreachable(code, f"The {self._role} cannot be reached: {cause}.", "Try again.")

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, url: str, method: str, body: bytes) -> bytes:
        waits = method.endswith(("/wait", "/news"))
        async with (
            asyncio.timeout(_PATIENCE + (_Waiting.decode(body).seconds if waits else 0)),
            self._session.post(
                f"{url}/{method}",
                data=body,
                headers={"Authorization": f"Bearer {self.membership.credential}"},
                ssl=_pinned(self.membership.certificate),
            ) as reply,
        ):
            if reply.status == 401:
                reason = f"The {self._role} does not admit this component."
                raise Refused("fleet.unadmitted", reason, "Start it on a new home and invitation.")
            reply.raise_for_status()
            return await reply.read()


@cache
def _pinned(certificate: str) -> aiohttp.Fingerprint:
    """aiohttp reuses a connection only for the very same object."""
    return aiohttp.Fingerprint(bytes.fromhex(certificate))


class _Seconds(Struct):
    seconds: float


_Waiting = msgspec.json.Decoder(_Seconds)
_UNSENT = (aiohttp.ClientConnectorError, aiohttp.ServerFingerprintMismatch, Unsent)


class Callers:
    """I5: while the broker cannot be reached, a credential that it lately took still counts.

    Only R0 calls can run then, and only while the lease lasts. A proof is never taken twice.
    """

    def __init__(self, broker: Broker, clock: Clock) -> None:
        self._identify, self._clock = broker.identify, clock
        self._known: OrderedDict[Presented, tuple[Terms, float]] = OrderedDict()

    async def identify(self, presented: Presented) -> Terms:
        asked, known = self._clock.steady(), self._known.get(presented)
        try:
            terms = await self._ask(presented, again=known is not None)
        except Unreachable:
            if known and asked < known[1] and self._clock.now() < known[0].expires:
                return known[0]
            raise
        except Refused:
            self._known.pop(presented, None)
            raise
        if presented.proof is None:
            self._known[presented] = terms, asked + Timing().token
            self._known.move_to_end(presented)
            if len(self._known) > _MAX_CALLERS:
                self._known.popitem(last=False)
        return terms

    async def _ask(self, presented: Presented, *, again: bool) -> Terms:
        """One replica's failure is no cut: another may know that the credential is revoked."""
        try:
            return await self._identify(presented)
        except Unreachable:
            if not again:
                raise
        return await self._identify(presented)

"""I0, I4, I5: the check that a resource makes of every call, with no framework."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from wsgiref.types import WSGIApplication

from narrows.contract.artifact import Artifact, Expected, verify_artifact
from narrows.contract.canonical import Object
from narrows.contract.lease import Health, require_health
from narrows.contract.needs import Attestation
from narrows.contract.refusal import Refused
from narrows.contract.signed import verify
from narrows.resource.call import Call
from narrows.resource.line import CREDENTIAL, Line
from narrows.wire.clock import Clock

if TYPE_CHECKING:
    from starlette.requests import Request

MAX_ARTIFACT = 2**16
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_RECHECK_SECONDS = 1  # between the renewals that refused calls may cause


class Guard:
    """`issuer` and `credential` default to NARROWS_ISSUER and NARROWS_RESOURCE_CREDENTIAL.

    `floor` is a file for the highest bundle version seen, so that a restart forgets no rollback.
    """

    def __init__(
        self,
        issuer: str | None = None,
        *,
        audience: str,
        credential: str | None = None,
        floor: Path | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.issuer = (issuer or os.environ.get("NARROWS_ISSUER", "")).rstrip("/")
        self.audience = audience
        self._credential = credential or os.environ.get("NARROWS_RESOURCE_CREDENTIAL", "")
        if not (self.issuer and self._credential.startswith(CREDENTIAL)):
            raise Refused(
                "guard.unset",
                "Guard needs NARROWS_ISSUER and NARROWS_RESOURCE_CREDENTIAL.",
                "The operator gets both from `narrows resource add SERVER`.",
            )
        url = urlsplit(self.issuer)
        if url.scheme != "https" and (url.scheme != "http" or url.hostname not in _LOOPBACK):
            reason = f"Guard takes its keys from {self.issuer}, which is neither HTTPS nor local."
            raise Refused("guard.issuer", reason, "Use the kernel's https:// address.")
        self._floor, self._clock = floor, clock or Clock()
        self._open: Line | None = None
        self._opening = threading.Lock()
        self._rechecked = -inf

    def verify(self, artifact: str | None, scope: str, arguments: Object) -> Call:
        """Raises `Refused` unless the kernel allowed exactly this. It can block on the kernel."""
        line = self._line()
        if (call := self._check(line, artifact, scope, arguments, renewed=False)) is None:
            line.submit(line.renew()).result()
            call = self._check(line, artifact, scope, arguments, renewed=True)
        assert call and artifact
        if call.artifact.detail.risk == "R2":
            line.submit(line.redeem(artifact)).result()
        return call

    async def averify(self, artifact: str | None, scope: str, arguments: Object) -> Call:
        """`verify`, for an event loop."""
        line = self._line()
        if (call := self._check(line, artifact, scope, arguments, renewed=False)) is None:
            await asyncio.wrap_future(line.submit(line.renew()))
            call = self._check(line, artifact, scope, arguments, renewed=True)
        assert call and artifact
        if call.artifact.detail.risk == "R2":
            await asyncio.wrap_future(line.submit(line.redeem(artifact)))
        return call

    def require(self, scope: str) -> Callable[["Request"], Awaitable[Call]]:
        """A FastAPI dependency. In Starlette, await it with the request."""
        from narrows.resource.asgi import dependency

        return dependency(self, scope)

    def wsgi(
        self, app: WSGIApplication, routes: Mapping[str, str], *, public: Iterable[str] = ()
    ) -> WSGIApplication:
        """`routes` gives the scope of each, as {"POST /drafts": "create_draft"}."""
        from narrows.resource.wsgi import middleware

        return middleware(self, app, routes, public)

    def mcp(self) -> Callable[[Any, Callable[[Any], Awaitable[Any]]], Awaitable[Any]]:
        """A middleware for a server of the MCP SDK."""
        from narrows.resource.mcp import middleware

        return middleware(self)

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Takes a lease before the first call needs one. The kernel need not be up yet."""
        line = self._line()
        line.submit(line.renew())
        try:
            yield
        finally:
            self.close()

    def close(self) -> None:
        line, self._open = self._open, None
        if line and line.process == os.getpid():
            line.close()

    def _check(
        self, line: Line, raw: str | None, scope: str, arguments: Object, *, renewed: bool
    ) -> Call | None:
        """All that needs no answer from the kernel. None asks for a new lease and keys first."""
        if not raw or len(raw) > MAX_ARTIFACT:
            reason = "The call carries no artifact."
            raise Refused("artifact.missing", reason, "Make it through narrows.")

        # 1. I5: a lease is in hand.
        keeper = line.keeper
        lease, health = keeper.lease, keeper.health()
        if health != Health.HEALTHY and not renewed and not keeper.just_tried():
            return None
        if lease is None:
            why = keeper.trouble or "It has not been renewed."
            raise Refused("kernel.lease_expired", f"This resource holds no lease. {why}")

        # 2. I4: signature, issuer, audience, scope, time, deny-list, request hash, attestations.
        expected = Expected(
            issuer=self.issuer, audience=self.audience, scope=scope, arguments=arguments
        )
        try:
            artifact = verify_artifact(raw, keeper.keys, lease, expected, self._clock.now())
            attestations = _attestations(line, artifact)
        except Refused as refusal:
            # A key may be new, or a stop lifted, since the lease was taken.
            outdated = refusal.code.startswith(("signature.invalid", "stopped", "revoked."))
            now = self._clock.steady()
            if renewed or not outdated or now - self._rechecked < _RECHECK_SECONDS:
                raise
            self._rechecked = now
            return None

        # 3. I5: the lease is young enough for this risk.
        require_health(health, artifact.detail.risk)
        return Call(arguments, artifact, attestations)

    def _line(self) -> Line:
        line = self._open
        if line is None or line.process != os.getpid():
            with self._opening:
                if self._open is line:
                    self._open = Line(self.issuer, self._credential, self._floor, self._clock)
            return self._line()
        return line


def _attestations(line: Line, artifact: Artifact) -> tuple[Attestation, ...]:
    return tuple(_attestation(line, artifact, signed) for signed in artifact.detail.attestations)


def _attestation(line: Line, artifact: Artifact, signed: str) -> Attestation:
    verifiers, detail = line.verifiers, artifact.detail
    keys = {id: key for each in verifiers.values() for id, key in each.items()}
    said, key = verify(signed, "narrows-attestation+jws", keys, Attestation)
    if key not in verifiers.get(said.verifier, ()):
        raise Refused("attestation.invalid", f"The attestation is not {said.verifier:.80}'s.")
    if (said.request, said.records, said.confirmed) != (detail.hash, detail.records, True):
        raise Refused("attestation.invalid", "An attestation does not confirm this request.")
    return said

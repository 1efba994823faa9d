"""I0: which components this role admits, and the listener at which it answers them."""

import hashlib
import secrets
import socket
import ssl
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from narrows.app.kernel import Kernel
from narrows.app.web import Web
from narrows.contract.canonical import Object, digest
from narrows.contract.refusal import Refused
from narrows.control.customer import ForCustomer
from narrows.wire import rpc
from narrows.wire.files import write_durably
from narrows.wire.peer import INVITATION

_RECHECK_SECONDS = 1  # so a removed component is shut out within this


class Components:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._store, self._clock = kernel, kernel.store, kernel.clock
        self._admitted: dict[str, tuple[float, list[str]]] = {}  # until when, and its tenants

    async def invite(self, uses: int, seconds: float, tenants: Sequence[str] = ()) -> str:
        pem, secret = await self._certificate(), secrets.token_urlsafe(32)
        der = ssl.PEM_cert_to_DER_cert(pem[pem.index(ssl.PEM_HEADER) :])
        await self._store.one(
            "INSERT INTO invitations VALUES ($1, $2, $3, $4)",
            digest("invitation", secret),
            uses,
            self._clock.now() + seconds,
            " ".join(tenants),
        )
        own = (await self._kernel.log_keys.roots.signer("")).id
        roots = "~".join(filter(None, (",".join(self._kernel.premises.control_roots), own)))
        return f"{INVITATION}.{hashlib.sha256(der).hexdigest()}.{secret}~{roots}"

    async def listing(self) -> list[Object]:
        rows = await self._store.all("SELECT id, joined FROM components ORDER BY joined")
        return [{"id": id, "joined": joined} for id, joined in rows]

    async def remove(self, id: str) -> None:
        if not await self._store.one("DELETE FROM components WHERE id = $1 RETURNING id", id):
            raise Refused("fleet.unknown", f"There is no component {id:.80}.")

    async def listen(
        self, sockets: list[socket.socket], offered: Mapping[str, tuple[Any, Any]]
    ) -> Web:
        """`offered` gives, for each first segment of a path, a Protocol and what implements it."""

        async def answer(request: Request) -> Response:
            if (tenants := await self._admits(_bearer(request))) is None:
                return Response(status_code=401)
            if (role := offered.get(request.path_params["role"])) is None:
                return Response(status_code=404)
            protocol, player = role[0], ForCustomer(role[1], tenants) if tenants else role[1]
            name, body = request.path_params["name"], await request.body()
            return Response(await rpc.serve(protocol, player, name, body))

        file = self._kernel.home / "peer.pem"
        write_durably(file, (await self._certificate()).encode())
        web = Web(self._kernel, any_host=True)  # no browser trusts its certificate
        web.mount(
            Route("/join", self._join, methods=["POST"]),
            Route("/{role}/{name}", answer, methods=["POST"]),
        )
        await web.start(sockets, ssl_certfile=str(file), timeout_keep_alive=3600)
        return web

    async def _join(self, request: Request) -> Response:
        id, credential = f"c-{secrets.token_hex(6)}", secrets.token_urlsafe(32)
        async with self._store.transaction(durable=True) as queries:
            invited = await queries.one(
                "UPDATE invitations SET uses = uses - 1"
                " WHERE hash = $1 AND uses > 0 AND expires > $2 RETURNING tenants",
                digest("invitation", _bearer(request)),
                self._clock.now(),
            )
            if invited is None:
                return Response(status_code=401)
            await queries.one(
                "INSERT INTO components VALUES ($1, $2, $3, $4)",
                id,
                digest("component", credential),
                self._clock.now(),
                *invited,
            )
        return Response(msgspec.json.encode([id, credential]))

    async def _admits(self, credential: str) -> list[str] | None:
        """The tenants that it is confined to, if any. None if it is not admitted."""
        hash, now = digest("component", credential), self._clock.steady()
        if now >= self._admitted.get(hash, (0,))[0]:
            row = await self._store.one("SELECT tenants FROM components WHERE hash = $1", hash)
            if row is None:
                return None
            self._admitted[hash] = now + _RECHECK_SECONDS, row[0].split()
        return self._admitted[hash][1]

    async def _certificate(self) -> str:
        """The key and the certificate that all replicas share. It is pinned, so it has no end."""
        query = "SELECT sealed FROM certificates WHERE role = 'peer'"
        while (row := await self._store.one(query)) is None:
            key = ec.generate_private_key(ec.SECP256R1())
            name = x509.Name.from_rfc4514_string("CN=narrows")
            lasts = datetime.now(UTC), datetime(9999, 12, 31, tzinfo=UTC)
            draft = x509.CertificateBuilder(
                name, name, key.public_key(), x509.random_serial_number(), *lasts
            )
            as_pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
            pem = key.private_bytes(as_pem, pkcs8, serialization.NoEncryption())
            pem += draft.sign(key, hashes.SHA256()).public_bytes(as_pem)
            await self._store.one(
                "INSERT INTO certificates VALUES ('peer', $1) ON CONFLICT DO NOTHING",
                self._kernel.seal.encrypt(pem).decode(),
            )
        return self._kernel.seal.decrypt(row[0]).decode()


def _bearer(request: Request) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer ")

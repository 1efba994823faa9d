"""The workload socket. Anyone may connect: Linux says who did. One JSON line asks, one answers."""

import asyncio
import os
import socket
import stat
import struct
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

import msgspec

from narrows.adapters.oauth.gate import Gate, said
from narrows.adapters.oauth.messages import Attestation
from narrows.broker.identity.dpop import proven_key
from narrows.broker.identity.service import Identities
from narrows.broker.identity.workloads import Evidence, Svid
from narrows.contract.refusal import Refused
from narrows.wire.credentials import Proof
from narrows.wire.home import short_address

_PATIENCE_SECONDS = 5


class _Asked(Attestation, frozen=True):
    dpop: str = ""  # a proof, as for POST /identity/svid


@asynccontextmanager
async def workload_socket(identities: Identities, gate: Gate, path: str) -> AsyncIterator[None]:
    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            peer = writer.get_extra_info("socket")
            _, uid, _ = struct.unpack(
                "iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            try:
                answer: object = await _attest(identities, gate, uid, await _read(reader))
            except Refused as refusal:
                answer = said(refusal, "invalid_request")
            writer.write(msgspec.json.encode(answer) + b"\n")

    server = await asyncio.start_unix_server(attend, sock=_bind(path))
    try:
        yield
    finally:
        server.close()
        with suppress(OSError):
            os.unlink(path)


async def _read(reader: asyncio.StreamReader) -> _Asked:
    try:
        line = await asyncio.wait_for(reader.readline(), _PATIENCE_SECONDS)
        return msgspec.json.decode(line, type=_Asked)
    except ValueError as error:
        raise Refused("request.malformed", f"The line is not valid: {error!s:.200}.") from None


async def _attest(identities: Identities, gate: Gate, uid: int, asked: _Asked) -> Svid:
    broker = identities.broker
    proof = Proof(asked.dpop, "POST", tuple(f"{each}/identity/svid" for each in gate.origins))
    key = await proven_key(broker.store, proof if asked.dpop else None, broker.clock.now())
    return await identities.workloads.attest(
        await broker.bundles.current(gate.tenant),
        asked.workload,
        Evidence(key=key, uid=uid),
        gate.origins,
        asked.audience or gate.issuer,
    )


def _bind(path: str) -> socket.socket:
    if sys.platform != "linux":
        raise Refused("serve.listen", "Only Linux can attest an agent by its user id.")
    listener = socket.socket(socket.AF_UNIX)
    try:
        with short_address(path) as address, socket.socket(socket.AF_UNIX) as probe:
            left = os.path.lexists(path) and stat.S_ISSOCK(os.lstat(path).st_mode)
            if left and probe.connect_ex(address):  # by a kernel that was killed
                os.unlink(path)
            listener.bind(address)
        os.chmod(path, 0o666)
    except OSError as error:
        listener.close()
        reason = f"narrows cannot listen at {path}: {error.strerror or error}."
        raise Refused("serve.listen", reason, "Choose another --workload-socket.") from None
    return listener

"""I4: what people and verifiers have said about a pending request."""

import msgspec
from msgspec import Struct

from narrows.contract.bundle import Bundle
from narrows.contract.needs import Approval, Attestation, Need
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set, verify
from narrows.store.database import Queries
from narrows.wire.roles import Intent


class Words(Struct, frozen=True):
    approvals: tuple[Approval, ...] = ()
    attestations: tuple[Attestation, ...] = ()
    signed: tuple[str, ...] = ()  # the attestations, as their verifiers signed them


async def given(queries: Queries, bundle: Bundle, intent: str) -> Words:
    approvals = await queries.all(
        "SELECT id, person, request, expires FROM approvals WHERE intent = $1", intent
    )
    rows = await queries.all("SELECT verifier, signed FROM attestations WHERE intent = $1", intent)
    return Words(
        tuple(Approval(*row) for row in approvals),
        tuple(verify_attestation(bundle, verifier, signed) for verifier, signed in rows),
        tuple(signed for _, signed in rows),
    )


def verify_attestation(bundle: Bundle, verifier: str, signed: str) -> Attestation:
    keys = key_set([bundle.verifiers[verifier].key])
    attestation, _ = verify(signed, "narrows-attestation+jws", keys, Attestation)
    if attestation.verifier != verifier:
        raise Refused("attestation.invalid", f"The attestation is not in the name of {verifier}.")
    return attestation


async def count(queries: Queries, intent: Intent) -> int:
    row = await queries.one(
        "SELECT (SELECT count(*) FROM approvals WHERE intent = $1)"
        " + (SELECT count(*) FROM attestations WHERE intent = $1)",
        intent.id,
    )
    return int(row[0]) if row else 0


async def standing(queries: Queries, task: str, needs: tuple[Need, ...]) -> dict[Need, str]:
    """Who, if anyone, has met each need for the whole task."""
    found = {}
    for need in needs:
        if row := await queries.one(
            "SELECT person FROM standing WHERE task = $1 AND need = $2", task, need_key(need)
        ):
            found[need] = row[0]
    return found


def need_key(need: Need) -> str:
    return msgspec.json.encode(need).decode()

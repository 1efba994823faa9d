"""The artifact: an RFC 9068 access token that is good for one request and no other (I4)."""

from typing import Literal

from msgspec import Struct, structs

from narrows.contract.canonical import Object
from narrows.contract.lease import Lease, require_unrevoked
from narrows.contract.refusal import Refused
from narrows.contract.request import Request, RequestHash, Risk
from narrows.contract.signed import KeySet, verify


class Detail(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An RFC 9396 entry. With the token's claims, it is all of the request but its arguments."""

    type: Literal["narrows_request_v1"] = "narrows_request_v1"
    hash: RequestHash
    tenant: str
    task: str
    action: str
    records: dict[str, str]
    reservation: str
    risk: Risk
    revocable: tuple[str, ...]  # "KIND:ID"; revoking any of them ends the artifact
    grants: tuple[str, ...] = ()  # the ids of the approvals that it rests on
    approvers: tuple[str, ...] = ()
    attestations: tuple[str, ...] = ()  # each as its verifier signed it


class Actor(Struct, frozen=True):
    sub: str


class Artifact(Struct, frozen=True, kw_only=True):
    iss: str
    aud: str
    sub: str  # the principal
    client_id: str
    act: Actor
    scope: str
    jti: str
    iat: int
    exp: int
    authorization_details: tuple[Detail]

    @property
    def detail(self) -> Detail:
        return self.authorization_details[0]

    def request(self, arguments: Object) -> Request:
        shared = {n: v for n, v in structs.asdict(self.detail).items() if n in _IN_REQUEST}
        return Request(
            actor=self.act.sub, principal=self.sub, audience=self.aud, arguments=arguments, **shared
        )


_IN_REQUEST = frozenset(Request.__struct_fields__)


class Expected(Struct, frozen=True, kw_only=True):
    """What a resource knows without the token: who it is, and what it was asked to do."""

    issuer: str
    audience: str
    scope: str
    arguments: Object


def verify_artifact(
    raw: str, keys: KeySet, lease: Lease, expected: Expected, now: float
) -> Artifact:
    artifact, key = verify(raw, "at+jwt", keys, Artifact)
    detail, skew = artifact.detail, lease.timing.skew
    if (artifact.iss, detail.tenant) != (expected.issuer, lease.tenant):
        raise Refused("artifact.issuer", "The artifact is from another kernel or tenant.")
    if artifact.aud != expected.audience:
        raise Refused("artifact.audience", "The artifact is for another resource.")
    if artifact.scope != expected.scope:
        raise Refused("artifact.scope", "The artifact is for another action.")
    if not artifact.iat - skew <= now < artifact.exp + skew:
        raise Refused("artifact.expired", "The artifact has expired.")
    require_unrevoked(lease.denied, (f"key:{key}", *detail.revocable))
    if artifact.request(expected.arguments).hash != detail.hash:
        raise Refused("artifact.request", "The artifact is for other arguments.")
    return artifact

"""What the endpoints take and give. The OpenAPI document is made from these."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from narrows.contract.canonical import Object

EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
DETAIL = "narrows_task_v1"

TokenType = Literal[
    "urn:ietf:params:oauth:token-type:access_token",
    "urn:ietf:params:oauth:token-type:id_token",
    "urn:ietf:params:oauth:token-type:jwt",
]


def _said(description: str) -> Meta:
    return Meta(description=description)


class Form(Struct, frozen=True, kw_only=True):
    """OAuth has a server ignore the parameters that it does not know."""


class Attestation(Form, frozen=True):
    workload: Annotated[str, _said("agent/NAME, server/NAME, peer/NAME or kernel/ROLE")]
    join_token: str = ""
    token: Annotated[str, _said("An OIDC token or a federated SVID, for this kernel's URL")] = ""
    audience: Annotated[str, Meta(max_length=500), _said("By default this kernel's URL")] = ""


class TokenForm(Form, frozen=True, kw_only=True, tag_field="grant_type"):
    resource: Annotated[list[str], _said("RFC 8707: URL/mcp, /model, /api or /a2a")] = []


class TokenExchange(TokenForm, frozen=True, tag=EXCHANGE):
    subject_token: Annotated[str, _said("A person's token, an SVID, or a task's credential")]
    subject_token_type: TokenType
    actor_token: Annotated[str, _said("The agent's SVID")] = ""
    actor_token_type: Literal["urn:ietf:params:oauth:token-type:jwt"] | None = None
    requested_token_type: Literal["urn:ietf:params:oauth:token-type:access_token"] | None = None
    scope: Annotated[str, _said("The name of one grant")] = ""
    audience: Annotated[list[str], _said("As `resource`")] = []
    authorization_details: Annotated[
        str, _said(f'RFC 9396, for a child: [{{"type": "{DETAIL}", "allow": [...], "calls": 20}}]')
    ] = ""


class AuthorizationCode(TokenForm, frozen=True, tag="authorization_code"):
    code: str
    client_id: str
    code_verifier: Annotated[str, Meta(min_length=43, max_length=128)]
    redirect_uri: str = ""


class Refresh(TokenForm, frozen=True, tag="refresh_token"):
    refresh_token: str
    client_id: str
    scope: str = ""


class Token(Form, frozen=True):
    token: str


class Registered(Struct, frozen=True):
    client_id: str
    client_name: str
    redirect_uris: list[str]
    token_endpoint_auth_method: Literal["none"] = "none"
    grant_types: tuple[str, ...] = ("authorization_code", "refresh_token")
    response_types: tuple[str, ...] = ("code",)


class Introspection(Struct, frozen=True, omit_defaults=True):
    active: bool
    iss: str = ""
    aud: list[str] = []
    sub: str = ""
    client_id: str = ""
    act: Annotated[Object, _said("The agent, and within it each that delegated to it")] = {}
    scope: str = ""
    task: str = ""
    token_type: str = ""
    cnf: dict[str, str] = {}
    iat: int = 0
    exp: int = 0


class Problem(Struct, frozen=True):
    error: Annotated[str, _said("OAuth's code")]
    error_description: str
    code: Annotated[str, _said("narrows's code")]
    reason: str
    remedy: str


Document = dict[str, Any]

"""The APIs that the proxy speaks, as a table. A path that has no row is refused."""

from typing import Literal

from msgspec import Struct

from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused

Family = Literal["openai", "anthropic"]


class Api(Struct, frozen=True):
    family: Family
    path: str
    limits: tuple[str, ...]  # the fields that bound an answer; the first is added if none is given
    plain: frozenset[str]  # fields that only shape the answer. Any other is a feature to grant.


def _plain(fields: str) -> frozenset[str]:
    common = "model stream temperature top_p top_k tools tool_choice metadata service_tier"
    return frozenset(f"{common} {fields}".split())


_OPENAI = (
    "parallel_tool_calls stream_options store user safety_identifier top_logprobs"
    " prompt_cache_key prompt_cache_retention"
)
CHAT = Api(
    "openai",
    "/v1/chat/completions",
    ("max_completion_tokens", "max_tokens"),
    _plain(
        f"{_OPENAI} messages n stop seed frequency_penalty presence_penalty logit_bias logprobs"
        " response_format reasoning_effort verbosity functions function_call"
    ),
)
RESPONSES = Api(
    "openai",
    "/v1/responses",
    ("max_output_tokens",),
    _plain(f"{_OPENAI} input instructions include reasoning text truncation client_metadata"),
)
MESSAGES = Api(
    "anthropic",
    "/v1/messages",
    ("max_tokens",),
    _plain(
        "messages system stop_sequences thinking output_config output_format context_management"
        " cache_control"
    ),
)
COUNT = Api("anthropic", "/v1/messages/count_tokens", (), MESSAGES.plain)
APIS = {api.path: api for api in (CHAT, RESPONSES, MESSAGES, COUNT)}

# By the start of a refusal's code. Clients retry 429 and 5xx, so a spent budget is neither.
_ERRORS = (
    ("budget.concurrency", 429, "rate_limit_error"),
    ("rate.", 429, "rate_limit_error"),
    ("bundle.changed", 503, "api_error"),
    ("credential.", 401, "authentication_error"),
    ("model.path", 404, "not_found_error"),
    ("request.too_large", 413, "request_too_large"),
    ("request.", 400, "invalid_request_error"),
    ("network.unreachable", 502, "api_error"),
    ("server.", 502, "api_error"),
    ("", 403, "permission_error"),
)


def error(family: Family, refusal: Refused) -> tuple[int, Object]:
    """A refusal, as the API's own clients expect an error."""
    status, kind = next(row[1:] for row in _ERRORS if refusal.code.startswith(row[0]))
    told: Object = {"type": kind, "message": f"narrows: {refusal}"}
    decision = {"narrows/decision": refusal.decision()}
    if family == "anthropic":
        return status, {"type": "error", "error": told, **decision}
    return status, {"error": {**told, "code": refusal.code, "param": None}, **decision}


def key_header(family: Family, key: str) -> dict[str, str]:
    return {"x-api-key": key} if family == "anthropic" else {"authorization": f"Bearer {key}"}

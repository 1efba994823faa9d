"""A peer's agent card: what is pinned of it, and what a task is shown."""

import msgspec
from msgspec import Struct

from narrows.contract.canonical import Object, canonical, parse
from narrows.contract.kinds import Place, read
from narrows.contract.refusal import Refused

VERSION = "1.0"
WELL_KNOWN = "/.well-known/agent-card.json"
METHODS = {"send": "SendMessage", "get": "GetTask", "cancel": "CancelTask"}  # by tool

_SHOWN = ("name", "description", "version", "provider", "defaultInputModes", "defaultOutputModes")
_TEXT = {"type": "string"}


class Interface(Struct, frozen=True, rename="camel"):
    url: str
    protocol_binding: str = ""
    protocol_version: str = ""
    tenant: str = ""


class _Skill(Struct, frozen=True):
    name: str = ""
    description: str = ""


class _Card(Struct, frozen=True, rename="camel"):
    name: str
    supported_interfaces: list[Interface]
    description: str = ""
    skills: list[_Skill] = []


def pin(raw: bytes, url: str) -> Object:
    """Raises ValueError. A signature may differ each time, and the pin covers all that it signs."""
    try:
        card = msgspec.convert(parse(canonical(parse(raw))), Object)
        theirs = interface(card).url
    except (Refused, msgspec.ValidationError) as error:
        raise ValueError(f"is not one of A2A {VERSION}: {error!s:.200}") from None
    # I0: the bundle names where a credential goes, and a peer names no other place.
    if read("url", theirs, Place()).parts[:3] != read("url", url, Place()).parts[:3]:
        raise ValueError(f"sends calls to another origin, {theirs:.200}")
    return {name: value for name, value in card.items() if name != "signatures"}


def interface(card: Object) -> Interface:
    for each in msgspec.convert(card, _Card).supported_interfaces:
        if each.protocol_binding == "JSONRPC" and is_ours(each.protocol_version):
            return each
    raise ValueError(f"offers no JSON-RPC interface of A2A {VERSION}")


def is_ours(version: str) -> bool:
    return ".".join(version.split(".")[:2]) == VERSION


def shown(card: Object, url: str) -> Object:
    """The pinned card, as that of the gateway at `url`."""
    security = ("securityRequirements", "security")
    return {name: card[name] for name in _SHOWN if name in card} | {
        "skills": [
            {name: value for name, value in skill.items() if name not in security}
            for skill in card.get("skills", ())
        ],
        "supportedInterfaces": [Interface(url, "JSONRPC", VERSION)],
        "capabilities": {"streaming": False, "pushNotifications": False},
        "securitySchemes": {"narrows": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"narrows": {"list": []}}}],
    }


def definitions(card: Object) -> dict[str, Object]:
    """The peer as three tools, for a client that speaks MCP or HTTP."""
    peer = msgspec.convert(card, _Card)
    skills = "".join(f"\n- {skill.name}: {skill.description}" for skill in peer.skills)
    message = {
        "text": _TEXT,
        "parts": {"type": "array", "items": {"type": "object"}, "description": "A2A parts."},
        "metadata": {"type": "object"},
        "contextId": _TEXT | {"description": "From an earlier answer, to go on with it."},
        "taskId": _TEXT | {"description": "Of a task that asked for input."},
        "delegate": {"type": "object", "description": "Narrows its `allow`, `calls` or `spend`."},
    }
    asked = {"id": _TEXT, "historyLength": {"type": "integer"}}
    tools: dict[str, tuple[str, Object]] = {
        "send": (f"Sends a message to the agent {peer.name}. {peer.description}{skills}", message),
        "get": (f"Returns the state of a task that was given to {peer.name}.", asked),
        "cancel": (f"Cancels a task that was given to {peer.name}.", {"id": _TEXT}),
    }
    return {
        name: {
            "name": name,
            "description": description,
            "inputSchema": {
                "type": "object",
                "properties": takes,
                "required": ["id"] if "id" in takes else [],
                "additionalProperties": False,
            },
        }
        for name, (description, takes) in tools.items()
    }

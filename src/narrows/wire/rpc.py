"""A role's Protocol over HTTP: `POST /NAME` with the arguments as a JSON object.

Both ends are made from the Protocol's annotations, so only its methods can be called.
"""

import inspect
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, TypeVar, cast, get_type_hints

import msgspec

from narrows.contract.refusal import Refused
from narrows.wire.roles import Unreachable

T = TypeVar("T")
Send = Callable[[str, bytes], Awaitable[bytes]]  # a method's name and its arguments


class _Answer(msgspec.Struct, omit_defaults=True):
    result: msgspec.Raw = msgspec.Raw(b"null")
    refused: tuple[str, str, str] | None = None


class _Method(msgspec.Struct, frozen=True):
    signature: inspect.Signature
    arguments: msgspec.json.Decoder[Any]
    result: msgspec.json.Decoder[Any]


def client(protocol: Callable[..., T], send: Send) -> T:
    async def call(name: str, method: _Method, /, *values: Any, **named: Any) -> Any:
        bound = method.signature.bind(None, *values, **named)
        bound.apply_defaults()
        del bound.arguments["self"]
        answer = msgspec.json.decode(
            await send(name, msgspec.json.encode(bound.arguments)), type=_Answer
        )
        if answer.refused:
            raise (Unreachable if answer.refused[0].endswith("_unreachable") else Refused)(
                *answer.refused
            )
        return method.result.decode(answer.result)

    stubs = {name: partial(call, name, method) for name, method in _methods(protocol).items()}
    return cast(T, type("Client", (), {name: staticmethod(stub) for name, stub in stubs.items()})())


async def serve(protocol: Callable[..., T], role: T, name: str, body: bytes) -> bytes:
    try:
        if (method := _methods(protocol).get(name)) is None:
            raise Refused("role.method", f"This role offers no {name:.40}.", "Upgrade narrows.")
        try:
            arguments = msgspec.structs.asdict(method.arguments.decode(body))
        except msgspec.DecodeError as error:
            raise Refused("role.method", f"{name} cannot read this: {error}.") from None
        result = await getattr(role, name)(**arguments)
        return msgspec.json.encode(_Answer(msgspec.Raw(msgspec.json.encode(result))))
    except Refused as refusal:
        return msgspec.json.encode(_Answer(refused=(refusal.code, refusal.reason, refusal.remedy)))


@cache
def _methods(protocol: Any) -> dict[str, _Method]:
    found = {}
    for name, function in inspect.getmembers(protocol, inspect.iscoroutinefunction):
        hints = get_type_hints(function)
        result = hints.pop("return")
        arguments = msgspec.defstruct(name, hints.items(), forbid_unknown_fields=True)
        decoders = msgspec.json.Decoder(arguments), msgspec.json.Decoder(result)
        found[name] = _Method(inspect.signature(function), *decoders)
    return found

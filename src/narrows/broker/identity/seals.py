"""What a stranger is handed and brings back. It is sealed, not stored, so it fills no disk."""

from typing import Literal, TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken

from narrows.contract.refusal import Refused
from narrows.wire.clock import Clock

T = TypeVar("T")
Use = Literal["client", "authorization", "sign-in"]

_PAGE = 900, "sign-in.stale", "This sign-in is too old, or began in another browser."
_TERMS: dict[Use, tuple[int, str, str]] = {
    "client": (10 * 365 * 86_400, "client.unknown", "This client is not registered here."),
    "authorization": _PAGE,
    "sign-in": _PAGE,
}


class Seals:
    def __init__(self, seal: Fernet, clock: Clock) -> None:
        self._seal, self._clock = seal, clock

    def seal(self, use: Use, tenant: str, value: object) -> str:
        plain = _label(use, tenant) + msgspec.json.encode(value)
        return self._seal.encrypt_at_time(plain, int(self._clock.now())).decode().rstrip("=")

    def open(self, use: Use, tenant: str, sealed: str, shape: type[T]) -> T:
        seconds, code, reason = _TERMS[use]
        padded = sealed + "=" * (-len(sealed) % 4)
        try:
            plain = self._seal.decrypt_at_time(padded, seconds, int(self._clock.now()))
        except (InvalidToken, ValueError):
            plain = b""
        if not plain.startswith(label := _label(use, tenant)):
            raise Refused(code, reason, "Start again.")
        return msgspec.json.decode(plain.removeprefix(label), type=shape)


def _label(use: Use, tenant: str) -> bytes:
    return f"narrows/{use}/v1/{tenant}\0".encode()

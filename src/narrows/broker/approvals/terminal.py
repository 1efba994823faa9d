"""A terminal key: Ed25519, kept under a passphrase. The command signs, and the kernel verifies."""

import os
import unicodedata
from base64 import urlsafe_b64encode
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from narrows.broker.approvals.ceremony import Ceremony, Proof
from narrows.contract.canonical import digest
from narrows.contract.refusal import Refused

_FORMAT = "1"


class TerminalKey:
    def __init__(self, private: Ed25519PrivateKey | None = None) -> None:
        self._private = private or Ed25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes_raw().hex()

    @classmethod
    def unlock(cls, locked: str, passphrase: str) -> Self:
        format, salt, sealed = locked.split(".")
        if format != _FORMAT:
            raise Refused("key.format", "A newer narrows made this key.", "Upgrade narrows.")
        try:
            private = _lock(passphrase, bytes.fromhex(salt)).decrypt(sealed)
        except InvalidToken:
            raise Refused("key.passphrase", "That is not the passphrase.") from None
        return cls(Ed25519PrivateKey.from_private_bytes(private))

    def lock(self, passphrase: str) -> str:
        sealed = _lock(passphrase, salt := os.urandom(16)).encrypt(
            self._private.private_bytes_raw()
        )
        return f"{_FORMAT}.{salt.hex()}.{sealed.decode()}"

    def prove(self, ceremony: Ceremony) -> Proof:
        return Proof(ceremony.id, key_id(self.public), self._private.sign(ceremony.challenge).hex())


def key_id(public: str) -> str:
    """Of a terminal key's public half, or of a passkey's credential id."""
    return f"k-{digest('approver-key', public)[:16]}"


def verify(public: str, ceremony: Ceremony, signature: str) -> None:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public))
        key.verify(bytes.fromhex(signature), ceremony.challenge)
    except (InvalidSignature, ValueError):
        raise Refused("ceremony.invalid", "The signature does not answer the ceremony.") from None


def _lock(passphrase: str, salt: bytes) -> Fernet:
    typed = unicodedata.normalize("NFKC", passphrase).encode()
    return Fernet(urlsafe_b64encode(Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(typed)))

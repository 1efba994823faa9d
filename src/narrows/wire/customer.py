"""The customer's key. All that a vendor's control holds is sealed under it, and it stays here."""

from base64 import urlsafe_b64encode
from collections.abc import Sequence
from functools import lru_cache
from hmac import digest
from typing import Literal, TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from narrows.contract.refusal import Refused

T = TypeVar("T")
Use = Literal["bundle", "evidence", "pseudonym"]

_SHORTEST = 32


class CustomerKey:
    """The first of `secrets` is in use. The others still open what was sealed under them."""

    def __init__(self, secrets: Sequence[bytes]) -> None:
        if not secrets or min(map(len, secrets)) < _SHORTEST:
            reason = f"A customer key is one or more lines of {_SHORTEST} or more characters."
            raise Refused("customer.key", reason, "Make one with `openssl rand -base64 32`.")
        self._secrets = secrets

    def seal(self, tenant: str, use: Use, value: object) -> str:
        return self._cipher(tenant, use).encrypt(msgspec.json.encode(value)).decode()

    def open(self, tenant: str, use: Use, sealed: str, shape: type[T]) -> T:
        try:
            plain = self._cipher(tenant, use).decrypt(sealed.encode())
        except InvalidToken:
            reason = f"The {use} that control holds was not sealed under this customer key."
            remedy = "Keep each earlier key on a later line of the key's file."
            raise Refused("customer.unsealed", reason, remedy) from None
        try:
            return msgspec.json.decode(plain, type=shape)
        except msgspec.DecodeError as error:
            reason = f"The sealed {use} has a form that this narrows does not know: {error}."
            raise Refused("signature.format", reason, "Upgrade narrows.") from None

    def pseudonym(self, tenant: str, text: str) -> str:
        """A plain hash of a name or an account number could be found by trying them all."""
        key = _derived(self._secrets[0], tenant, "pseudonym")
        return f"hmac:{digest(key, text.encode(errors='surrogatepass'), 'sha256')[:16].hex()}"

    def _cipher(self, tenant: str, use: Use) -> MultiFernet:
        keys = (_derived(secret, tenant, use) for secret in self._secrets)
        return MultiFernet([Fernet(urlsafe_b64encode(key)) for key in keys])


@lru_cache(maxsize=4096)
def _derived(secret: bytes, tenant: str, use: Use) -> bytes:
    return HKDF(SHA256(), 32, None, f"narrows/{use}/v1\0{tenant}".encode()).derive(secret)

"""For the author of a verifier: what the kernel asks, and how to sign the answer."""

import secrets
import time
from pathlib import Path
from typing import Literal

import msgspec
from joserfc.jwk import ECKey
from msgspec import Struct

from narrows.contract.canonical import Object, parse
from narrows.contract.needs import Attestation
from narrows.contract.refusal import Refused
from narrows.contract.request import Request
from narrows.contract.signed import LocalSigner
from narrows.wire.files import write_durably


class Question(Struct, frozen=True, kw_only=True):
    """It holds the whole request, so the verifier works out for itself the hash that it signs."""

    format: Literal[1] = 1
    verifier: str
    request: Request
    on_record: dict[str, str] = {}  # by argument: what the records say it should be

    @property
    def args(self) -> Object:
        return self.request.arguments

    @classmethod
    def read(cls, body: bytes) -> "Question":
        try:
            return msgspec.convert(parse(body), cls)
        except msgspec.ValidationError as error:
            raise Refused("request.malformed", f"That is not a question: {error}.") from None


class Verifier:
    """`name` is the one in narrows.toml. The private key is made in `key_file` if there is none."""

    def __init__(self, name: str, key_file: Path | str) -> None:
        self.name, file = name, Path(key_file)
        if not file.exists():
            write_durably(file, ECKey.generate_key("P-256").as_pem(private=True))
        self._signer = LocalSigner(ECKey.import_key(file.read_bytes()))

    def keys(self) -> Object:
        """The answer to a GET, which `narrows apply` pins."""
        return {"keys": [self._signer.public]}

    def attest(self, question: Question, *, confirmed: bool) -> Object:
        """The answer to a POST."""
        attestation = Attestation(
            id=f"att-{secrets.token_hex(8)}",
            verifier=self.name,
            request=question.request.hash,
            records=question.request.records,
            confirmed=confirmed,
            time=time.time(),
        )
        return {"attestation": self._signer.sign("narrows-attestation+jws", attestation)}

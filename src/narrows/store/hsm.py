"""Keys that never leave an HSM or a KMS, named by securesystemslib's signer URIs."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from urllib.parse import parse_qs, urlsplit

import msgspec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from joserfc.errors import JoseError
from joserfc.jwk import ECKey
from joserfc.util import urlsafe_b64encode

from narrows.contract.refusal import Refused
from narrows.contract.signed import Purpose, key_id, public_jwk

_NO_EXTRA = Refused(
    "extra.missing", "A key in an HSM or a KMS needs the extra `hsm`.", "Install narrows[hsm]."
)
try:
    from securesystemslib.exceptions import UnsupportedLibraryError
    from securesystemslib.signer import HSMSigner, Signer, SSlibKey  # type: ignore[attr-defined]
except ImportError:
    raise _NO_EXTRA from None

PIN = "NARROWS_HSM_PIN"
_SCHEMES = ("hsm", "awskms", "gcpkms", "azurekms")
_ONE_LOGIN = threading.Lock()  # under PKCS#11 a login belongs to the process, not the session


class KeptSigner:
    def __init__(self, uri: str, public: ECKey) -> None:
        self._uri, self._key = uri, SSlibKey.from_crypto(public.public_key)
        self.id, self.public = key_id(public), public_jwk(public)

    def sign(self, purpose: Purpose, payload: object) -> str:
        header = {"alg": "ES256", "typ": purpose, "kid": self.id}
        text = b".".join(urlsafe_b64encode(msgspec.json.encode(part)) for part in (header, payload))
        pair = decode_dss_signature(self.signature(text))
        return (text + b"." + urlsafe_b64encode(b"".join(n.to_bytes(32) for n in pair))).decode()

    def signature(self, text: bytes) -> bytes:
        """It is checked, since whoever runs the device can put another key behind the URI."""
        with _reaching(self._uri):
            signature = self._signer.sign(text)
            self._key.verify_signature(signature, text)
        return bytes.fromhex(signature.signature)

    @cached_property
    def _signer(self) -> Signer:
        return Signer.from_priv_key_uri(self._uri, self._key, _pin)


def enrol(uri: str, public: str) -> KeptSigner:
    """A signer that is seen to work. `public` is a PEM; an HSM can be asked for it instead."""
    scheme = uri.partition(":")[0]
    if scheme not in _SCHEMES:
        remedy = f"Start the URI with one of: {', '.join(f'{each}:' for each in _SCHEMES)}."
        raise Refused("key.uri", f"{uri:.200} names no HSM or KMS.", remedy)
    if scheme != "hsm" and not public:
        raise Refused("key.uri", "A KMS key needs its public half.", "Add --public FILE, a PEM.")
    with _reaching(uri):
        if not public:
            parts = urlsplit(uri)
            label = parse_qs(parts.query).get("label", [None])[0]
            _, found = HSMSigner.import_(int(parts.path) if parts.path else None, label, _pin)
            public = found.keyval["public"]
    key = None
    with suppress(JoseError, ValueError):
        key = ECKey.import_key(public)
    if key is None or key.curve_name != "P-256":
        raise Refused("key.uri", "That is no P-256 public key.", "Use an ECDSA P-256 key, as PEM.")
    signer = KeptSigner(uri, key)
    signer.signature(b"narrows/probe/v1")
    return signer


def _pin(what: str) -> str:
    if PIN not in os.environ:
        raise ValueError(f"{PIN} is not set")
    return os.environ[PIN]


@contextmanager
def _reaching(uri: str) -> Iterator[None]:
    scheme = uri.partition(":")[0]
    try:
        with _ONE_LOGIN if scheme == "hsm" else nullcontext():
            yield
    except UnsupportedLibraryError:
        reason = f"The library for {scheme}: keys is missing."
        remedy = f"Install narrows[hsm] and securesystemslib[{scheme}]."
        raise Refused(_NO_EXTRA.code, reason, remedy) from None
    except Exception as error:  # each vendor's library has errors of its own
        reason = f"The key {uri:.200} cannot sign: {str(error) or type(error).__name__:.300}."
        remedy = "Check the URI, the device, and the environment that the kernel started with."
        raise Refused("key.unavailable", reason, remedy) from None

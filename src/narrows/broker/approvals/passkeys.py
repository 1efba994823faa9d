"""WebAuthn. Every ceremony requires user verification: a touch alone is not a person."""

from urllib.parse import urlsplit

import msgspec
import webauthn
from msgspec import Struct
from webauthn.helpers import base64url_to_bytes, bytes_to_base64url
from webauthn.helpers.exceptions import WebAuthnException

from narrows.broker.approvals.ceremony import SECONDS, Ceremony, Proof
from narrows.broker.approvals.terminal import key_id
from narrows.contract.canonical import Object, digest, parse
from narrows.contract.refusal import Refused

_ALGORITHMS = (-7, -8, -257)  # ES256, EdDSA, RS256
_MALFORMED = (WebAuthnException, ValueError, TypeError, KeyError)


class Passkey(Struct, frozen=True):
    credential: str
    cose: str


def creation_options(ceremony: Ceremony, origin: str) -> Object:
    """It is discoverable, so that signing in need not tell a stranger who is enrolled."""
    name = f"{ceremony.person} ({ceremony.tenant})"
    user = bytes.fromhex(digest("passkey-user", [ceremony.tenant, ceremony.person, ceremony.id]))
    return {
        "rp": {"id": _party(origin), "name": "narrows"},
        "user": {"id": bytes_to_base64url(user), "name": name, "displayName": name},
        "challenge": bytes_to_base64url(ceremony.challenge),
        "pubKeyCredParams": [{"type": "public-key", "alg": alg} for alg in _ALGORITHMS],
        "authenticatorSelection": {"residentKey": "required", "userVerification": "required"},
        "timeout": SECONDS * 1000,
    }


def request_options(ceremony: Ceremony, origin: str, publics: list[str]) -> Object:
    return {
        "rpId": _party(origin),
        "challenge": bytes_to_base64url(ceremony.challenge),
        "allowCredentials": [{"type": "public-key", "id": _read(p).credential} for p in publics],
        "userVerification": "required",
        "timeout": SECONDS * 1000,
    }


def proof(ceremony: str, response: str) -> Proof:
    """From the JSON of a browser's credential."""
    passkey = parse(response.encode())
    if not (isinstance(passkey, dict) and isinstance(passkey.get("id"), str)):
        raise Refused("ceremony.invalid", "There is no passkey's answer in this.")
    return Proof(ceremony, key_id(passkey["id"]), passkey=passkey)


def register(ceremony: Ceremony, origin: str, response: Object) -> tuple[str, str, int]:
    """The credential's id, its public part as it is stored, and its counter."""
    try:
        made = webauthn.verify_registration_response(
            credential=response,
            expected_challenge=ceremony.challenge,
            expected_rp_id=_party(origin),
            expected_origin=origin,
            require_user_verification=True,
        )
    except _MALFORMED as error:
        raise _invalid(error) from None
    passkey = Passkey(*map(bytes_to_base64url, (made.credential_id, made.credential_public_key)))
    return passkey.credential, msgspec.json.encode(passkey).decode(), made.sign_count


def verify(public: str, counter: int, ceremony: Ceremony, origin: str, response: Object) -> int:
    """The new counter."""
    try:
        return webauthn.verify_authentication_response(
            credential=response,
            expected_challenge=ceremony.challenge,
            expected_rp_id=_party(origin),
            expected_origin=origin,
            credential_public_key=base64url_to_bytes(_read(public).cose),
            credential_current_sign_count=counter,
            require_user_verification=True,
        ).new_sign_count
    except _MALFORMED as error:
        raise _invalid(error) from None


def _read(public: str) -> Passkey:
    return msgspec.json.decode(public, type=Passkey)


def _party(origin: str) -> str:
    return urlsplit(origin).hostname or ""


def _invalid(error: Exception) -> Refused:
    return Refused("ceremony.invalid", f"The passkey's answer is not valid: {error!s:.200}.")

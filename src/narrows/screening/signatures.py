"""A model's signature, as the OpenSSF's model-signing writes it."""

from pathlib import Path

from msgspec import Struct

from narrows.contract.refusal import Refused
from narrows.screening import pins
from narrows.screening.weights import missing


class Signer(Struct, frozen=True):
    """One of a public key, a CA's certificate, or a Sigstore identity with its issuer."""

    key: str = ""
    ca: str = ""
    identity: str = ""
    issuer: str = ""


def require_signed(model: Path, signature: Path, signer: Signer) -> None:
    try:
        from model_signing import hashing, verifying
    except ImportError as error:
        raise missing(error) from None

    class EveryFile(hashing.Config):
        def add_ignored_paths(self, **named: object) -> None:
            """A signature can list files that it leaves out. Here, those count as unsigned."""

    model, signature = model.absolute(), signature.absolute()
    hashed = EveryFile().set_allow_symlinks(True)  # type: ignore[no-untyped-call]
    hashed.set_ignored_paths(paths=pins.NOT_THE_MODEL if model.is_dir() else ())
    config = verifying.Config().set_hashing_config(hashed)  # type: ignore[no-untyped-call]
    try:
        if signer.key:
            config.use_elliptic_key_verifier(public_key=signer.key)
        elif signer.ca:
            config.use_certificate_verifier(certificate_chain=[signer.ca])
        else:
            config.use_sigstore_verifier(identity=signer.identity, oidc_issuer=signer.issuer)
        config.verify(model, signature)
    except Exception as error:  # its libraries have many kinds, and each means "not verified"
        reason = f"{signature} does not vouch for {model}: {str(error) or repr(error):.500}"
        raise Refused("model.signature", reason, "Check the signer, or fetch it again.") from None

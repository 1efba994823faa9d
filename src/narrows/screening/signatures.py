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

    # The hashing is ours to choose, not the signature's: the files are those that are pinned.
    ignored = [*(model / name for name in pins.NOT_THE_MODEL), signature] if model.is_dir() else []
    hashed = hashing.Config().set_ignored_paths(paths=[]).set_allow_symlinks(True)
    hashed.add_ignored_paths(model_path=model, paths=ignored)
    config = verifying.Config().set_hashing_config(hashed)
    try:
        if signer.key:
            config.use_elliptic_key_verifier(public_key=signer.key)
        elif signer.ca:
            config.use_certificate_verifier(certificate_chain=[signer.ca])
        else:
            config.use_sigstore_verifier(identity=signer.identity, oidc_issuer=signer.issuer)
        config.verify(model, signature)
    except Exception as error:  # its libraries have many kinds, and each means "not verified"
        reason = f"{signature} does not vouch for {model}: {error!s:.500}"
        remedy = "Check the signer, or fetch the model again."
        raise Refused(
            "model.signature", reason if str(error) else reason + type(error).__name__, remedy
        ) from None

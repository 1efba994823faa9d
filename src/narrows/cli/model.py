"""`narrows model`: the provenance of weights. It needs no kernel."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from narrows.cli.output import progress, report, subcommand
from narrows.config.keys import Key, read_toml
from narrows.config.load import read_text
from narrows.contract.refusal import Refused
from narrows.screening import bom, pins, weights
from narrows.screening.signatures import Signer, require_signed

_SAFE = "Keep only safetensors or GGUF weights, and their settings, in the folder."


def add_model(parser: ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, job: str, run: Callable[[Namespace], None], path: str) -> ArgumentParser:
        added = subcommand(group, name, job, partial(_reading, run))
        added.add_argument("path", type=Path, metavar="PATH", help=path)
        return added

    model = "a model's folder, or one file"
    verify = action("verify", "Check a model's format, signature and digest", _verify, model)
    verify.add_argument("--digest", help="the one that it must have")
    verify.add_argument("--signature", type=Path, metavar="FILE", help="default: PATH/model.sig")
    signer = verify.add_mutually_exclusive_group()
    signer.add_argument("--key", metavar="FILE", help="the signer's public key")
    signer.add_argument("--ca", metavar="FILE", help="the certificate of the signer's CA")
    signer.add_argument("--identity", help="the signer's Sigstore identity")
    verify.add_argument("--issuer", metavar="URL", help="the OIDC issuer of that identity")
    action("digest", "Print the digest that pins a model", _digest, model)
    action("bom", "Print a CycloneDX bill of materials", _bom, "a TOML file of facts, or a model")


def _reading(run: Callable[[Namespace], None], options: Namespace) -> None:
    try:
        run(options)
    except BrokenPipeError:
        raise
    except OSError as error:
        reason = f"{error.filename} cannot be read: {error.strerror}."
        raise Refused("model.unreadable", reason, "Check its permissions.") from None


def _verify(options: Namespace) -> None:
    path, signer = options.path, _signer(options)
    if faults := list(weights.faults(pins.files(path))):
        raise Refused("model.format", "\n  ".join([f"{path} is not accepted:", *faults]), _SAFE)
    digest = _digest_of(path)
    if options.digest is not None and options.digest.strip().lower() != digest:
        reason = f"{path} has the digest {digest}, which is not the pinned one."
        raise Refused("model.digest", reason, "Fetch the pinned version again.")
    if signer:
        with progress("Checking the signature"):
            require_signed(path, options.signature or path / pins.SIGNATURE, signer)
    pinned = options.digest is not None
    lines = [
        "format     non-executable",
        f"signature  {'verified' if signer else 'NOT CHECKED: name a signer'}",
        f"digest     {digest} ({'as pinned' if pinned else 'NOT PINNED: add --digest'})",
    ]
    report(options, {"digest": digest, "pinned": pinned, "signed": bool(signer)}, "\n".join(lines))


def _signer(options: Namespace) -> Signer | None:
    """An empty value, as from a variable that is not set, must not switch the check off."""
    given = {n: v for n in Signer.__struct_fields__ if (v := getattr(options, n)) is not None}
    if not given and not options.signature:
        return None
    if not all(given.values()) or given.keys() not in ({"key"}, {"ca"}, {"identity", "issuer"}):
        remedy = "Give --key, --ca, or both --identity and --issuer."
        raise Refused("model.signer", "A signature means nothing without its signer.", remedy)
    return Signer(**given)


def _digest(options: Namespace) -> None:
    digest = _digest_of(options.path)
    report(options, {"digest": digest}, digest)


def _digest_of(path: Path) -> str:
    with progress("Reading the files"):
        return pins.combined(pins.hashes(path))


def _bom(options: Namespace) -> None:
    path = options.path.absolute()
    if path.suffix.lower() == ".toml":
        facts = read_toml(
            read_text(str(path), Key(str(options.path)), {}), bom.Facts, str(options.path)
        )
    else:
        facts = bom.Facts(bom.Part(path.name, path=str(path)))
    print(json.dumps(bom.bom(facts, path.parent), indent=None if options.json else 2))

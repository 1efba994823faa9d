"""Whether loading a model can run code, judged without loading it.

It lists what is safe, since scanners of pickles can be bypassed. Loaders go by a file's name and by
its content, so the two must agree: one file can be valid both as safetensors and as a pickle.
"""

import json
import pickletools
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

from narrows.contract.canonical import Json
from narrows.contract.refusal import Refused

WEIGHTS = (".safetensors", ".gguf")
_TEXT = ("", ".json", ".txt", ".md", ".jinja", ".tiktoken")
_VOCABULARIES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model")
_PICTURES = {".png": b"\x89PNG\r\n\x1a\n", ".jpg": b"\xff\xd8\xff", ".jpeg": b"\xff\xd8\xff"}
_EXECUTABLE = {
    b"\x80": "a pickle",
    b"PK\x03\x04": "a zip archive, as PyTorch and Keras write",
    b"\x89HDF": "HDF5, whose layers can hold code",
    b"\x7fELF": "a program",
    b"#!": "a script",
}
_MAX_TEXT = 2**27


def faults(files: Mapping[str, Path]) -> Iterator[str]:
    for name, file in files.items():
        if fault := _fault(PurePosixPath(name), file):
            yield f"{name} {fault}."
    if not any(name.endswith(WEIGHTS) for name in files):
        yield "It has no weights in safetensors or GGUF."


def _fault(name: PurePosixPath, file: Path) -> str:
    with file.open("rb") as opened:
        start = opened.read(8)
    known = next((what for magic, what in _EXECUTABLE.items() if start.startswith(magic)), "")
    if name.suffix == ".safetensors":
        return "" if _is_safetensors(file) else f"is {known or 'not valid safetensors'}"
    if known:
        return f"is {known}"
    if name.suffix == ".gguf":
        return "" if start in (b"GGUF\2\0\0\0", b"GGUF\3\0\0\0") else "is not GGUF"
    if name.suffix in _PICTURES:
        return "" if start.startswith(_PICTURES[name.suffix]) else "is not a picture"
    if name.name in _VOCABULARIES:  # no pickle starts with a line feed, and SentencePiece does
        return "" if start.startswith(b"\n") else "is not a SentencePiece vocabulary"
    if name.suffix not in _TEXT:
        return "has the name of a format that is not known to be only data"
    if file.stat().st_size > _MAX_TEXT:
        return f"is over {_MAX_TEXT >> 20} MiB, and not weights"
    return _text_fault(name, file.read_bytes())


def _is_safetensors(file: Path) -> bool:
    """The library checks that the header accounts for every byte. No tensor is read."""
    try:
        import numpy  # noqa: F401
        from safetensors import SafetensorError, safe_open
    except ImportError as error:
        raise missing(error) from None
    try:
        with safe_open(file, "numpy"):
            return True
    except SafetensorError:
        return False


def _text_fault(name: PurePosixPath, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
        if name.suffix == ".json":
            return _settings_fault(json.loads(text))
    except (ValueError, RecursionError):
        return f"is not {'JSON' if name.suffix == '.json' else 'UTF-8 text'}"
    try:
        operations = {operation.name for operation, _, _ in pickletools.genops(data)}
    except ValueError:
        return ""
    return "is a pickle" if operations & {"REDUCE", "INST", "OBJ", "BUILD"} else ""


def _settings_fault(settings: Json) -> str:
    match settings:
        case {"auto_map": code} | {"custom_pipelines": code} if code:
            return "tells a loader to run code that comes with a model"
        case {"weight_map": dict(shards)} if not all(map(_is_shard, shards.values())):
            return "names weights that are not safetensors in this folder"
    return ""


def _is_shard(name: Json) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and "/" not in name


def missing(error: ImportError) -> Refused:
    return Refused("model.unavailable", f"This needs {error.name}.", "Install narrows[model].")

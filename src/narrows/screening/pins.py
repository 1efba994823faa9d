"""One digest for all the files of a model."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from narrows.contract.canonical import digest
from narrows.contract.refusal import Refused

SIGNATURE = "model.sig"
# At the top of the folder: what git and a hub's client leave there, and the signature.
NOT_THE_MODEL = (".git", ".gitattributes", ".github", ".gitignore", ".cache", SIGNATURE)
MAX_FILES = 10_000


def files(path: Path) -> dict[str, Path]:
    """By their names in the model. A link to a file is followed, as a hub's cache is all links."""
    if not path.exists():
        raise Refused("model.unreadable", f"{path} does not exist.", "Name a file or a folder.")
    found: dict[str, Path] = {}
    waiting = [path]
    while waiting:
        place = waiting.pop()
        name = place.relative_to(path).as_posix()
        if not (name.isprintable() and len(found) < MAX_FILES):
            reason = f"{path} has over {MAX_FILES} files, or one whose name is not plain text."
            raise Refused("model.unreadable", reason, "Name the model's own folder.")
        if os.path.isfile(place):
            found[place.name if place == path else name] = place
        elif os.path.isdir(place) and (place == path or not place.is_symlink()):
            waiting += [p for p in place.iterdir() if place != path or p.name not in NOT_THE_MODEL]
        else:
            raise Refused("model.unreadable", f"{place} is not a plain file.", "Remove it.")
    return dict(sorted(found.items()))


def hashes(path: Path) -> dict[str, str]:
    return {name: of_file(file) for name, file in files(path).items()}


def of_file(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def combined(hashed: Mapping[str, str]) -> str:
    return digest("model", dict(hashed))

"""Storing a server's pinned code, and checking it before each start."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from narrows.contract.refusal import Refused
from narrows.sandbox import mounts
from narrows.sandbox.code import command as commands
from narrows.sandbox.code.digest import digest
from narrows.sandbox.code.gathered import COPIES, Gathered, unpinnable
from narrows.sandbox.spec import PATH, Mount

_SPARED_SECONDS = 3600  # what is newer may belong to an `apply` that still awaits its consent


class Pinned(msgspec.Struct, frozen=True, tag="narrows/pinned/v1"):
    """How to run pinned code. The bundle signs the SHA-256 of its JSON."""

    command: tuple[str, ...]
    env: dict[str, str]
    mounts: tuple[Mount, ...]
    links: dict[str, str]
    digests: dict[str, str]  # by path on the host


def pin(
    command: Sequence[str],
    *,
    project: Path,
    writable: Sequence[Path],
    state: Path,
    host_env: Mapping[str, str],
    server_env: Mapping[str, str],
) -> str:
    """Pin a command's code and return its digest. `writable` is all that any task can write."""
    store = state.resolve() / "code"
    (store / "copies").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=store) as scratch:
        code = Gathered(project.resolve(), writable, state.resolve(), Path(scratch, "stage"))
        code.stage.mkdir()
        code.env["PATH"] = server_env.get("PATH", PATH)
        try:
            words = commands.pinned(code, command, host_env, server_env)
            digests = {str(path): digest(str(path), store / "seen") for path in code.digested()}
        except (OSError, UnicodeError) as error:
            raise unpinnable(
                f"The code of {command[0]} could not be read: {error}.",
                "Repair or reinstall it, then run `narrows apply` again.",
            ) from error
        copied = digest(str(code.stage))
        copies = store / "copies" / copied
        if not copies.is_dir() or digest(str(copies), store / "seen") != copied:
            shutil.rmtree(copies, ignore_errors=True)
            code.stage.rename(copies)
        os.utime(copies)

    shared = [path for path in code.outermost() if not mounts.in_system(str(path))]
    pinned = Pinned(
        tuple(words),
        code.env,
        (
            Mount(str(copies), COPIES, kernel_made=True),
            *(Mount(str(p), str(p), kernel_made=p.is_relative_to(store)) for p in shared),
            *(Mount(f"{copies}{p}", str(p), kernel_made=True) for p in sorted(code.replaced)),
        ),
        code.links,
        {**digests, str(copies): copied},
    )
    record = msgspec.json.encode(pinned, order="sorted")
    name = hashlib.sha256(record).hexdigest()
    with tempfile.NamedTemporaryFile(dir=store, delete=False) as file:
        file.write(record)
    Path(file.name).replace(store / f"{name}.json")
    return name


def verified(name: str, state: Path) -> Pinned:
    """The pinned code with this digest, if all of it is still as `apply` saw it."""
    store = state.resolve() / "code"
    changed = store / f"{name}.json"
    try:
        record = changed.read_bytes()
        if hashlib.sha256(record).hexdigest() == name:
            pinned = msgspec.json.decode(record, type=Pinned)
            for path, expected in pinned.digests.items():
                changed = Path(path)
                if digest(path, store / "seen") != expected:
                    break
            else:
                return pinned
    except OSError:
        pass  # missing code is changed code
    raise Refused(
        "code.changed",
        f"The server's code in {changed} is not what `narrows apply` pinned.",
        "If you changed or upgraded it, run `narrows apply`.",
    )


def sweep(in_use: Collection[str], state: Path) -> None:
    """Remove the records, copies and installs that none of these digests needs."""
    store, old, needed = state.resolve() / "code", time.time() - _SPARED_SECONDS, set[Path]()
    for record in store.glob("*.json"):
        if record.stem in in_use or record.stat().st_mtime > old:
            for mount in msgspec.json.decode(record.read_bytes(), type=Pinned).mounts:
                needed |= {Path(mount.source), *Path(mount.source).parents}
        else:
            record.unlink()
    for folder in {*store.glob("copies/*"), *store.glob("installed/*/")} - needed:
        with suppress(FileNotFoundError):
            mark = folder.with_suffix(".done") if folder.parent.name == "installed" else folder
            if mark.stat().st_mtime <= old:
                folder.with_suffix(".done").unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)

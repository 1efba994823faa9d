"""The file system that a sandbox sees, as bubblewrap arguments."""

import errno
import functools
import glob
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from narrows.contract.refusal import Refused
from narrows.sandbox.spec import Mount, Spec

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Named one by one: the rest of /etc holds credentials, which a sandbox started by root could read.
SETTINGS = """
    alternatives bash.bashrc chromium.d crypto-policies debian_version fonts group inputrc
    java* ld.so.cache localtime mime.types nsswitch.conf os-release passwd pki/ca-trust
    pki/tls/certs profile protocols python3* services ssl/certs ssl/openssl.cnf terminfo
""".split()  # noqa: SIM905
HIDDEN = ("/usr/etc", "/usr/local/etc")  # for the same reason: a global npmrc lies here
PYTHON = os.path.realpath(sys.executable)  # runs the sandbox's first process


def exposable(folder: str, state: str) -> None:
    """Refuse a folder that would show a sandbox the kernel's state or the whole home folder."""
    real, kept = os.path.realpath(folder), os.path.realpath(state)
    if within(kept, real) or within(real, kept):
        raise Refused(
            "sandbox.mount",
            f"A sandbox cannot be given {folder}: that would expose the kernel's state in {state}.",
            "Name a narrower folder, or move NARROWS_HOME out of it.",
        )
    if within(os.path.realpath(os.path.expanduser("~")), real):
        raise Refused(
            "sandbox.mount",
            f"A sandbox cannot be given {folder}: that would expose your whole home folder.",
            "Work in a project folder, and name the other folders that are needed one by one.",
        )


def within(path: str, folder: str) -> bool:
    """For normal paths. pathlib's form of this would cost each start several milliseconds."""
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def in_system(path: str) -> bool:
    """Whether every sandbox already sees this path."""
    return any(within(path, folder) for folder in SYSTEM)


def read_only(paths: Iterable[str]) -> tuple[Mount, ...]:
    """Mounts that show these paths at their own place."""
    return tuple(Mount(path, path) for path in dict.fromkeys(paths) if not in_system(path))


def outermost(paths: Iterable[Path]) -> list[Path]:
    every = set(paths)
    return sorted(path for path in every if every.isdisjoint(path.parents))


def links_to(path: Path) -> dict[str, str]:
    """The symbolic links that are followed on the way to a path."""
    found: dict[str, str] = {}
    pending = [path] if os.path.realpath(path) != str(path) else []
    for each in pending:
        for step in (each, *each.parents):
            link = Path(os.path.realpath(step.parent), step.name)
            if link.is_symlink() and str(link) not in found:
                found[str(link)] = os.readlink(link)
                pending.append(link.parent / link.readlink())
    return {link: to for link, to in found.items() if not (in_system(link) or link[:5] == "/etc/")}


def writable(spec: Spec) -> list[str]:
    return ["/dev", *_scratch(), *(mount.target for mount in spec.mounts if mount.writable)]


def arguments(spec: Spec, passed: list[int]) -> list[str]:
    """The descriptors that they name are added to `passed`."""
    mounts = dict.fromkeys((*_interpreter(), *spec.mounts))
    for source in ("/usr", *(mount.source for mount in mounts if not mount.kernel_made)):
        exposable(source, spec.state)

    found = [*_system(), "--proc", "/proc", "--dev", "/dev"]
    for folder in _scratch():
        found += ["--size", str(spec.limits.memory), "--tmpfs", folder]
    found += ["--dir", spec.cwd]
    for link, target in spec.links.items():
        found += ["--symlink", target, link]
    # Outer folders first, or they would cover the inner ones.
    for mount in sorted(mounts, key=lambda mount: len(Path(mount.target).parts)):
        passed.append(_open(spec.root, mount.source))
        found += ["--bind-fd" if mount.writable else "--ro-bind-fd", str(passed[-1]), mount.target]
    return found


def _open(root: str, source: str) -> int:
    """A task may have put a link where a granted folder was, so no link is followed."""
    held = os.open(root, os.O_PATH)
    try:
        for name in Path(source).parts[1:]:
            parent, held = held, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=held)
            os.close(parent)
            if stat.S_ISLNK(os.fstat(held).st_mode):
                raise OSError(errno.ELOOP, f"{name} is a link")
    except OSError as error:
        os.close(held)
        raise Refused(
            "sandbox.mount",
            f"A sandbox cannot be given {source}: {error.strerror}.",
            "Restore it, or correct `read` and `write` and run `narrows apply`.",
        ) from None
    return held


def _scratch() -> tuple[str, ...]:
    return ("/dev/shm", "/tmp", "/var/tmp", str(Path.home()))


@functools.cache
def _interpreter() -> tuple[Mount, ...]:
    # Not the whole prefix, which may be ~/.local.
    return read_only([PYTHON, os.path.realpath(f"{sys.base_prefix}/{sys.platlibdir}")])


@functools.cache
def _system() -> tuple[str, ...]:
    found: list[str] = []
    for path in (*SYSTEM, *(path for name in SETTINGS for path in glob.glob(f"/etc/{name}"))):
        if path in SYSTEM and os.path.islink(path):
            found += ["--symlink", os.readlink(path), path]
        elif os.path.exists(path):
            found += ["--ro-bind", path, path]
    for folder in filter(os.path.isdir, HIDDEN):
        found += ["--tmpfs", folder, "--remount-ro", folder]
    return tuple(found)

"""The small process that owns the mount namespace of a workspace.

It runs as a script, with nothing but the standard library, and ends when its input does. A request
is one line of words, in hexadecimal with commas between. The answer is an empty line or an error.
"""

import ctypes
import os
import sys

_NEWNS, _NEWUSER = 0x20000, 0x10000000
_NOSUID_NODEV, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x6, 0x20, 0x1000, 0x4000, 0x80000
_MOUNT_SETATTR, _CURRENT_FOLDER = 442, -100

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source: str, target: str, flags: int, options: str = "") -> None:
    names = map(os.fsencode, (source, target, "overlay"))
    _checked(_libc.mount(*names, ctypes.c_ulong(flags), options.encode()))


def _pin(path: str) -> str:
    """A name for a folder that needs no escaping, and that outlasts a mount on top of it."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH | os.O_DIRECTORY)}"


def unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    if _libc.unshare(_NEWNS) < 0:
        _checked(_libc.unshare(_NEWUSER | _NEWNS))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, line in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(line)
    _mount("none", "/", _RECURSIVE | _SLAVE)


def overlay(folder: str, upper: str, work: str, git: str = "", *borrowed: str) -> None:
    """Cover `folder` with its view, and its `.git` with `git`, which borrows NAME=FOLDER."""
    sources = {name: _pin(path) for name, _, path in (pair.partition("=") for pair in borrowed)}
    layers = f"lowerdir={_pin(folder)},upperdir={_pin(upper)},workdir={_pin(work)}"
    _mount("narrows", folder, _NOSUID_NODEV, f"{layers},userxattr,index=off,xino=off")
    if not git:
        return
    place = f"{folder}/.git"
    if os.path.islink(place) or os.path.isfile(place):
        os.unlink(place)
    os.makedirs(place, exist_ok=True)
    _mount(git, place, _BIND)
    read_only = (ctypes.c_uint64 * 4)(1, 0, 0, 0)
    for name, source in sources.items():
        _mount(source, f"{place}/{name}", _BIND)
        target = os.fsencode(f"{place}/{name}")
        size = ctypes.c_size_t(ctypes.sizeof(read_only))
        _checked(_libc.syscall(_MOUNT_SETATTR, _CURRENT_FOLDER, target, 0, read_only, size))


def refresh(folder: str) -> None:
    """A remount makes the overlay forget the names it has looked up in the real folder."""
    _mount("narrows", folder, _REMOUNT | _NOSUID_NODEV)


if __name__ == "__main__":
    _REQUESTS = {"unshare": unshare, "overlay": overlay, "refresh": refresh}
    for request in sys.stdin:
        name, *arguments = (os.fsdecode(bytes.fromhex(word)) for word in request.split(","))
        try:
            _REQUESTS[name](*arguments)  # type: ignore[operator]
            print(flush=True)
        except OSError as error:
            print(error.strerror, flush=True)

"""File operations that stay beneath one folder while somebody else is changing it.

No operation follows a symbolic link, and a write succeeds only if the path still holds what the
caller last saw there.
"""

import ctypes
import errno
import os
import re
import secrets
import shutil
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

libc = ctypes.CDLL(None, use_errno=True)

_OPENAT2 = 437
_STAY_BENEATH = 0x01 | 0x04 | 0x08  # RESOLVE_NO_XDEV, RESOLVE_NO_SYMLINKS, RESOLVE_BENEATH
_NOREPLACE, _EXCHANGE = 1, 2
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_Place = tuple[int, str]  # An open folder, and a name in it.

is_temporary = re.compile(r"\.narrows-[0-9a-f]{16}").fullmatch


class Stamp(NamedTuple):
    """One version of a file. A folder keeps its stamp for as long as it is the same folder."""

    mode: int
    size: int = 0
    modified: int = 0
    inode: int = 0
    changed: int = 0

    @property
    def outline(self) -> tuple[int, ...]:
        """The part that survives a rename, and that is the same through the overlay."""
        return self[:3]


def is_folder(stamp: Stamp | None) -> bool:
    return stamp is not None and stamp.mode == stat.S_IFDIR


def has_content(stamp: Stamp | None) -> bool:
    return stamp is not None and stat.S_IFMT(stamp.mode) in (stat.S_IFREG, stat.S_IFLNK)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Changed(OSError):
    """The path no longer holds the expected version. Nothing was written."""


class Tree:
    """A folder. Paths are relative to it, and "" is the folder itself."""

    def __init__(self, root: Path | str) -> None:
        self._root = os.open(root, os.O_PATH | os.O_DIRECTORY)
        self.scratch = ""  # A folder in which files in transit are out of everyone's sight.

    def close(self) -> None:
        os.close(self._root)

    def _open(self, path: str, flags: int) -> int:
        how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _STAY_BENEATH)
        name = os.fsencode(path or ".")
        return checked(libc.syscall(_OPENAT2, self._root, name, how, ctypes.c_size_t(len(how))))

    @contextmanager
    def folder(self, path: str) -> Iterator[int]:
        descriptor = self._open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def stamp(self, path: str) -> Stamp | None:
        try:
            descriptor = self._open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno in _NOT_THERE:
                return None
            raise
        try:
            return _stamp(os.fstat(descriptor))
        finally:
            os.close(descriptor)

    def names(self, path: str) -> list[str]:
        try:
            with self.folder(path) as folder:
                return os.listdir(folder)
        except OSError as error:
            if error.errno in _NOT_THERE:
                return []
            raise

    def target(self, path: str) -> str:
        parent, _, name = path.rpartition("/")
        with self.folder(parent) as folder:
            return os.readlink(name, dir_fd=folder)

    def reader(self, path: str) -> BinaryIO:
        descriptor = self._open(path, os.O_RDONLY | os.O_NONBLOCK)  # A pipe must not block us.
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise Changed(errno.EINVAL, "not a regular file")
        return open(descriptor, "rb")

    def read(self, path: str, limit: int = 1 << 28) -> bytes | None:
        """A whole file, or None if no regular file is there."""
        found = self.stamp(path)
        if found is None or not stat.S_ISREG(found.mode):
            return None
        if found.size > limit:
            raise OSError(errno.EFBIG, f"{path} is larger than {limit} bytes")
        with self.reader(path) as file:
            return file.read(found.size)

    @contextmanager
    def content(self, path: str, stamp: Stamp) -> Iterator[BinaryIO | str]:
        """What `put` takes: an open file, or the target of a link."""
        if stat.S_ISLNK(stamp.mode):
            yield self.target(path)
        else:
            with self.reader(path) as file:
                yield file

    def make_folder(self, path: str, mode: int = 0o777) -> bool:
        """Make the folder and its parents. False if it was there already."""
        if is_folder(self.stamp(path)):
            return False
        parent, _, name = path.rpartition("/")
        self.make_folder(parent)
        with self.folder(parent) as folder:
            os.mkdir(name, mode, dir_fd=folder)
            _own_like(os.fstat(folder), (folder, name))
        return True

    def put(
        self,
        path: str,
        content: BinaryIO | str,
        like: Stamp,
        expected: Stamp | None,
        wanted: Callable[[], object] = lambda: True,
    ) -> Stamp:
        """Write a file or a link in one step, with the permissions and the time of `like`.

        `wanted` is asked at the last moment before a new file appears.
        Returns the version that was written, which another writer may have replaced already.
        """
        parent, _, name = path.rpartition("/")
        self.make_folder(parent)
        with self.folder(parent) as folder, self._spare(folder) as spare:
            place = folder, name
            try:
                _write(spare, content, like)
                written = _stamp(_stat(spare))
                if expected is None:
                    _own_like(os.fstat(folder), spare)
                    if not wanted():
                        raise Changed(errno.ESTALE, "it is no longer wanted")
                    _rename(spare, place, _NOREPLACE)
                else:
                    _own_like(_require(place, expected), spare)
                    # Swap, then look: a write that landed since the check is swapped back.
                    _rename(spare, place, _EXCHANGE)
                    try:
                        _require(spare, expected)
                    except Changed:
                        _rename(spare, place, _EXCHANGE)
                        raise
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(spare[1], dir_fd=spare[0])
        return written

    def remove(self, path: str, expected: Stamp) -> None:
        """Remove a file, a link or an empty folder."""
        parent, _, name = path.rpartition("/")
        with self.folder(parent) as folder, self._spare(folder) as spare:
            if is_folder(expected):
                os.rmdir(name, dir_fd=folder)
                return
            place = folder, name
            _require(place, expected)
            _rename(place, spare, _NOREPLACE)
            try:
                _require(spare, expected)
            except Changed:
                _rename(spare, place, _NOREPLACE)
                raise
            os.unlink(spare[1], dir_fd=spare[0])

    @contextmanager
    def _spare(self, folder: int) -> Iterator[_Place]:
        """An unused name from which a file can be renamed into `folder`."""
        with ExitStack() as stack:
            with suppress(OSError):
                scratch = stack.enter_context(self.folder(self.scratch)) if self.scratch else folder
                if os.fstat(scratch).st_dev == os.fstat(folder).st_dev:
                    folder = scratch
            yield folder, f".narrows-{secrets.token_hex(8)}"

    def unlink(self, path: str) -> None:
        parent, _, name = path.rpartition("/")
        with suppress(FileNotFoundError), self.folder(parent) as folder:
            os.unlink(name, dir_fd=folder)


def _stamp(found: os.stat_result) -> Stamp:
    if stat.S_ISDIR(found.st_mode):
        return Stamp(stat.S_IFDIR, inode=found.st_ino)
    return Stamp(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ino, found.st_ctime_ns)


def _stat(place: _Place) -> os.stat_result:
    return os.stat(place[1], dir_fd=place[0], follow_symlinks=False)


def _write(place: _Place, content: BinaryIO | str, like: Stamp) -> None:
    folder, name = place
    if isinstance(content, str):
        os.symlink(content, name, dir_fd=folder)
    else:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(name, flags, 0o600, dir_fd=folder), "wb") as file:
            shutil.copyfileobj(content, file)
            os.fchmod(file.fileno(), like.mode & 0o777 | stat.S_IRUSR)  # Never set-user-id.
    if like.modified:
        os.utime(name, ns=(like.modified,) * 2, dir_fd=folder, follow_symlinks=False)


def _own_like(model: os.stat_result, place: _Place) -> None:
    """Root's writes leave a user's project in that user's hands."""
    folder, name = place
    if os.geteuid() == 0:
        with suppress(PermissionError):
            os.chown(name, model.st_uid, model.st_gid, dir_fd=folder, follow_symlinks=False)


def _require(place: _Place, expected: Stamp) -> os.stat_result:
    with suppress(FileNotFoundError):
        found = _stat(place)
        if _stamp(found).outline == expected.outline:
            return found
    raise Changed(errno.ESTALE, "it changed meanwhile")


def _rename(old: _Place, new: _Place, flags: int) -> None:
    try:
        checked(libc.renameat2(old[0], os.fsencode(old[1]), new[0], os.fsencode(new[1]), flags))
    except (FileExistsError, FileNotFoundError) as error:
        raise Changed(errno.ESTALE, "it changed meanwhile") from error

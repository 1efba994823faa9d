"""The mount namespace in which each writable folder is covered by its view."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from narrows.contract.refusal import Refused

_REMEDIES = {
    "unshare": "Allow unprivileged user namespaces: `sysctl user.max_user_namespaces=15000`, and "
    "on Ubuntu `sysctl kernel.apparmor_restrict_unprivileged_userns=0`. In a container, allow the "
    "`unshare` and `mount` system calls.",
    "overlay": "It needs Linux 5.12 or later, no other mount inside the folder, and NARROWS_HOME "
    "on a local file system such as ext4, XFS or Btrfs (in a container: on a volume). On Ubuntu, "
    "set `sysctl kernel.apparmor_restrict_unprivileged_userns=0`.",
    "refresh": "Start the task again. Its work is recovered then.",
}


class Namespace:
    def __init__(self) -> None:
        nsenter = shutil.which("nsenter", path=os.defpath) or shutil.which("nsenter")
        if nsenter is None:
            raise Refused(
                "workspace.unavailable",
                "A writable folder needs Linux and its `nsenter` command.",
                "Install util-linux.",
            )
        self._nsenter = nsenter
        self._holder = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("holder.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            text=True,
            start_new_session=True,  # Ctrl-C is for the agent.
        )
        self._unshared = False

    def overlay(self, *arguments: Path | str) -> None:
        if not self._unshared:  # Not sooner: the holder starts while the folder is being surveyed.
            self.ask("unshare")
            self._unshared = True
        self.ask("overlay", *arguments)

    def ask(self, request: str, *arguments: Path | str) -> None:
        assert self._holder.stdin and self._holder.stdout
        with suppress(BrokenPipeError):
            words = (os.fsencode(word).hex() for word in (request, *arguments))
            print(*words, sep=",", file=self._holder.stdin, flush=True)
        answer = self._holder.stdout.readline()
        if answer != "\n":
            cause = answer.strip() or "its process has ended"
            raise Refused(
                "workspace.unavailable",
                f"The guarded view of a writable folder failed ({request}: {cause}).",
                _REMEDIES[request],
            )

    def enter(self) -> list[str]:
        """The holder is our child until `close` reaps it, so its number names no other process."""
        if not self._unshared:
            return []
        command = [self._nsenter, f"--target={self._holder.pid}", "--mount"]
        if not os.path.samefile(f"/proc/{self._holder.pid}/ns/user", "/proc/self/ns/user"):
            command += ["--user", "--preserve-credentials"]
        return [*command, "--"]

    def inside(self, path: Path) -> str:
        return f"/proc/{self._holder.pid}/root{path}"

    def close(self) -> None:
        self._holder.kill()
        with suppress(BrokenPipeError):
            self._holder.communicate()

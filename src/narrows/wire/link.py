"""A command's line to the local kernel. Every command pays for these imports: keep them few."""

import json
import os
import socket
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from narrows import __version__
from narrows.contract.refusal import Refused
from narrows.wire.home import LOG, SANDBOX_SOCKET, SOCKET, home, private_home, short_address

CONFIG = "narrows.toml"


def find_config(given: str | None) -> str:
    """The file that was named, or else the nearest one in or above the working folder."""
    if given:
        return os.path.join(os.path.realpath(os.path.dirname(given)), os.path.basename(given))
    start = folder = os.getcwd()
    while not os.path.exists(os.path.join(folder, CONFIG)):
        if folder == (folder := os.path.dirname(folder)):
            return os.path.join(start, CONFIG)
    return os.path.join(folder, CONFIG)


class Link:
    """One operation. Iterate over it for its items; `result` is its answer."""

    def __init__(
        self,
        config: str | None,
        operation: str,
        /,
        descriptors: Sequence[int] = (),
        **arguments: Any,
    ) -> None:
        self._answer: dict[str, Any] | None = None
        asking = {
            "version": __version__,
            "operation": operation,
            "folder": os.path.dirname(find_config(config)),
            "tenant": os.environ.get("NARROWS_TENANT", ""),
            "arguments": arguments,
        }
        self._asking = json.dumps(asking).encode() + b"\n", descriptors
        self._open()

    def _open(self) -> None:
        line, descriptors = self._asking
        self.connection = connect() or _start()
        self._lines = self.connection.makefile("rb")
        sent = socket.send_fds(self.connection, [line], descriptors) if descriptors else 0
        if sent < len(line):
            self.connection.sendall(line[sent:])

    def send(self, message: object) -> None:
        self.connection.sendall(json.dumps(message).encode() + b"\n")

    def __iter__(self) -> Iterator[Any]:
        while self._answer is None:
            try:
                message = json.loads(self._lines.readline())
            except (ValueError, ConnectionError):
                raise Refused("kernel.gone", "The kernel has shut down.", "Try again.") from None
            if "item" in message:
                yield message["item"]
                continue
            self._lines.close()
            self.connection.close()
            if "kernel.leaving" in message.get("refused", ())[:1]:  # an older one, which was idle
                self._open()
            else:
                self._answer = message
        if "refused" in self._answer:
            raise Refused(*self._answer["refused"])

    def result(self) -> Any:
        for _ in self:
            pass
        return (self._answer or {})["result"]


def ask(config: str | None, operation: str, /, **arguments: Any) -> Any:
    return Link(config, operation, **arguments).result()


def connect() -> socket.socket | None:
    """None if no kernel is running."""
    path = SANDBOX_SOCKET if os.path.exists(SANDBOX_SOCKET) else os.path.join(home(), SOCKET)
    connection = socket.socket(socket.AF_UNIX)
    try:
        with short_address(path) as address:
            connection.connect(address)
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def _start() -> socket.socket:
    import fcntl
    import subprocess

    folder = private_home()
    with open(os.path.join(folder, LOG), "ab") as log:
        fcntl.flock(starter := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)  # one starts it
        try:
            if connection := connect():
                return connection
            # -P and the working folder: no file of the project's can stand in for a module.
            kernel = subprocess.Popen(
                [sys.executable, "-P", "-m", "narrows.app.local"],
                cwd="/",
                env=os.environ | {"NARROWS_HOME": folder},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
            complaint = kernel.stdout.read() if kernel.stdout else b""
            kernel.returncode = 0  # it outlives this command, which is not to wait for it
        finally:
            os.close(starter)
    if complaint:
        raise Refused(*json.loads(complaint))
    if connection := connect():
        return connection
    raise Refused("kernel.start", "The kernel did not start.", f"See {log.name}.")

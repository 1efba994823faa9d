"""A terminal of its own for a sandbox, which therefore never holds the user's."""

import contextlib
import fcntl
import os
import select
import termios
import tty
from collections.abc import Iterator


class Terminal:
    """Stands in for those standard streams that are a terminal, and relays to and from them."""

    def __init__(self) -> None:
        self._real = [fd for fd in (0, 1, 2) if os.isatty(fd)]
        self.streams = [0, 1, 2]  # for the sandbox
        self._typed = b""
        self._reading = 0 in self._real
        if self._real:
            self._master, self._slave = os.openpty()
            os.set_blocking(self._master, False)
            self.streams = [self._slave if fd in self._real else fd for fd in self.streams]
            self._screen = next((fd for fd in self._real if fd), 0)
            self._modes = termios.tcgetattr(self._real[0])
            termios.tcsetattr(self._slave, termios.TCSANOW, self._modes)
            self.resize()

    def resize(self) -> None:
        if self._real:
            size = fcntl.ioctl(self._real[0], termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    @contextlib.contextmanager
    def raw(self) -> Iterator[None]:
        """Every key, Ctrl-C too, goes to the sandbox's terminal, which gives it its meaning."""
        if not self._reading:
            yield
            return
        tty.setraw(0, termios.TCSANOW)
        try:
            yield
        finally:
            # Unread input is dropped: it may be the answer to an escape sequence from the sandbox.
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSAFLUSH, self._modes)

    def relay(self, until: int) -> None:
        """Copy keys in and output out, until there is no output and `until` can be read."""
        while self._real:
            keys = [0] if self._reading and not self._typed else []
            waiting = [self._master] if self._typed else []
            readable, writable, _ = select.select([self._master, until, *keys], waiting, [])
            if writable:
                self._typed = self._typed[os.write(self._master, self._typed) :]
            if 0 in readable:
                self._typed = os.read(0, 4096)
                self._reading = bool(self._typed)
            if self._master in readable:
                self._show(os.read(self._master, 1 << 16))
            elif until in readable:
                return

    def _show(self, output: bytes) -> None:
        while output:
            select.select([], [self._screen], [])
            output = output[os.write(self._screen, output) :]

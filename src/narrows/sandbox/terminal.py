"""A terminal of its own for a sandbox, which therefore never holds the user's."""

import fcntl
import os
import re
import select
import termios
import threading
import time
import tty
from contextlib import suppress

ANSWER_SECONDS = 0.15


class Terminal:
    """Stands in for those standard streams that are a terminal, and relays to and from them."""

    def __init__(self) -> None:
        self._real = [fd for fd in (0, 1, 2) if os.isatty(fd)]
        self.streams = [0, 1, 2]  # for the sandbox
        self._thread: threading.Thread | None = None
        self._escaped = 0.0
        if self._real:
            self._master, slave = os.openpty()
            os.set_blocking(self._master, False)
            self.streams = [slave if fd in self._real else fd for fd in self.streams]
            self._screen = next((fd for fd in self._real if fd), 0)
            self._modes = termios.tcgetattr(self._real[0])
            termios.tcsetattr(slave, termios.TCSANOW, self._modes)
            self._leave = os.eventfd(0)
            self.resize()

    def resize(self) -> None:
        if self._real:
            size = fcntl.ioctl(self._real[0], termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def attach(self) -> None:
        """Every key, Ctrl-C too, now goes to the sandbox's terminal, which gives it its meaning."""
        if self._real and not self._thread:
            self._keyboard = [0] if 0 in self._real and _in_foreground(0) else []
            if self._keyboard:
                tty.setraw(0, termios.TCSANOW)
            self._thread = threading.Thread(target=self._relay, daemon=True)
            self._thread.start()

    def detach(self) -> None:
        """Show the rest of the output, and give the user's terminal back."""
        if self._thread:
            os.eventfd_write(self._leave, 1)
            self._thread.join()
            os.eventfd_read(self._leave)
            self._thread = None
            with suppress(termios.error):
                # The terminal's answer to an escape sequence must not reach the user's shell.
                if self._escaped and _in_foreground(self._screen):
                    time.sleep(max(0, self._escaped + ANSWER_SECONDS - time.monotonic()))
                    termios.tcflush(self._screen, termios.TCIFLUSH)
                if self._keyboard:
                    termios.tcsetattr(0, termios.TCSANOW, self._modes)

    def _relay(self) -> None:
        typed, keyboard = b"", self._keyboard
        with suppress(OSError):  # the user's terminal has hung up
            while True:
                sources = [self._master, self._leave, *([] if typed else keyboard)]
                readable, writable, _ = select.select(sources, [self._master] if typed else [], [])
                if writable:
                    typed = typed[os.write(self._master, typed) :]
                if 0 in readable and not (typed := os.read(0, 4096)):
                    keyboard = []
                if self._master in readable:
                    self._show(os.read(self._master, 1 << 16))
                elif self._leave in readable:
                    return

    def _show(self, output: bytes) -> None:
        # Counted from the last output of any kind, since a sequence can come in pieces.
        escaped = self._escaped or re.search(rb"[\x05\x1b\x90-\x9f]", output)
        while output:
            select.select([], [self._screen], [])
            output = output[os.write(self._screen, output) :]
        self._escaped = time.monotonic() if escaped else 0


def _in_foreground(fd: int) -> bool:
    try:
        return os.tcgetpgrp(fd) == os.getpgrp()
    except OSError:  # it is no process's controlling terminal, so there is no job control
        return True

"""Time, as something that is handed in."""

import time

_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    _origin: float | None = None  # once it is held: the time at which the steady clock read 0

    def now(self) -> float:
        """Seconds since the epoch. It can jump, but once it is held only forwards."""
        if self._origin is None:
            return time.time()
        wall, steady = time.time(), time.clock_gettime(_STEADY)
        self._origin = max(self._origin, wall - steady)
        return self._origin + steady

    def hold(self, seen: float) -> None:
        """From here on it is past `seen`, and runs on when the machine's clock is set back."""
        self._origin = max(seen, time.time()) - time.clock_gettime(_STEADY)

    def lead(self) -> float:
        """How far that has put it ahead of the machine's."""
        return Clock.now(self) - time.time()

    def give_up(self, lead: float) -> None:
        if self._origin is not None:
            self._origin -= lead

    def steady(self) -> float:
        """I5: never jumps, and counts a suspend, so a lease ages while a laptop sleeps."""
        return time.clock_gettime(_STEADY)

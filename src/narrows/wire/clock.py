"""Time, as something that is handed in."""

import time

_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    def now(self) -> float:
        """Seconds since the epoch. It can jump."""
        return time.time()

    def steady(self) -> float:
        """I5: never jumps, and counts a suspend, so a lease ages while a laptop sleeps."""
        return time.clock_gettime(_STEADY)

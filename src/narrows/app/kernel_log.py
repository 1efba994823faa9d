"""kernel.log, where the kernel tells of its own troubles."""

import logging

from narrows.wire.visible import visible


class AsText(logging.Formatter):
    """An error can quote an agent or a server, who must not start an entry or drive a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record), lines=True).replace("\n", "\n    ")

"""Where a server's paths lead. Rules and calls are read by the same one."""

import os

from narrows.contract.kinds import Place
from narrows.contract.manifest import Server

_HOME = os.path.expanduser("~")


def place_of(server: Server, folder: str) -> Place:
    """Only what runs here shares this machine's folders and links."""
    if server.command or server.protocol == "kernel":
        return Place(folder, _HOME, os.path.realpath)
    return Place()

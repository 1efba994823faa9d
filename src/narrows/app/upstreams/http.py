"""Servers whose protocol is plain HTTP."""

from narrows.adapters.http.upstream import HttpServers
from narrows.app.facts import services
from narrows.app.kernel import Kernel


def start(kernel: Kernel) -> HttpServers:
    return HttpServers(kernel.part(services))

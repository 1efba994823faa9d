"""What the broker serves beside the gateways: OAuth, the console, and the API for resources."""

from starlette.routing import BaseRoute

from narrows.app.serve import Served


def routes(served: Served) -> list[BaseRoute]:
    return []

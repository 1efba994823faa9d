"""narrows bounds what an AI agent can do, whatever its model is talked into."""

__version__ = "0.1.0"

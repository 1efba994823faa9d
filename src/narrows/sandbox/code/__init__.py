"""Pinned code: a confined server runs what `apply` saw, and no task can change that."""

from narrows.sandbox.code.pins import Pinned, pin, sweep, verified

__all__ = ["Pinned", "pin", "sweep", "verified"]

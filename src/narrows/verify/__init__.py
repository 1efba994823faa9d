"""Checks of the kernel itself: evaluation, conformance and posture."""

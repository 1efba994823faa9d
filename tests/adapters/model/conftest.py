from tests.adapters.egress.rig import rig  # noqa: F401

"""A config's text in force in the real kernel, judged by what reaches a server."""

import pytest

from narrows.config.compile import bundle_from_text, compile_bundle
from narrows.config.load import load_text
from narrows.config.servers import outline
from narrows.contract.refusal import Refused
from tests.world import TENANT


async def in_force(world, text, **definitions):
    """Returns a function that makes a call, and says what became of it."""
    bundle = bundle_from_text(text, folder=world.folder, tenant=TENANT, definitions=definitions)
    await world.kernel.publish(bundle)

    async def outcome(action, /, task=None, **arguments):
        before = len(world.servers.calls)
        try:
            await world.call(task or await world.task(), action, **arguments)
        except Refused as refusal:
            assert action not in [name for name, _ in world.servers.calls[before:]]
            return refusal.outcome
        assert world.servers.calls[-1][0] == action
        return "allow"

    return outcome


def defined(**tools):
    """Definitions as a server gives them, from each tool's properties."""
    return {
        name: {"name": name, "inputSchema": {"type": "object", "properties": properties}}
        for name, properties in tools.items()
    }


def warnings(folder, text, **definitions):
    loaded = load_text(text, folder)
    compile_bundle(loaded, outline(loaded, TENANT, folder.parent / "home"), definitions)
    return "\n".join(loaded.warnings)


def refusal(folder, text, **definitions):
    with pytest.raises(Refused) as caught:
        warnings(folder, text, **definitions)
    return caught.value

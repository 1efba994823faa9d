import asyncio

import pytest

from tests.adapters.mcp.rig import Rig


@pytest.fixture
async def rig(world, caplog):
    """Fails the test if anything went wrong in the background."""
    faults = []
    asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))
    rig = Rig(world)
    yield rig
    await rig.close()
    assert not faults
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]

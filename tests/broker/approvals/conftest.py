import pytest

from tests.broker.approvals.office import opened


@pytest.fixture
async def office(world):
    return await opened(world)

import pytest

from tests.broker.approvals.conftest import office  # noqa: F401
from tests.console.browser import launched


@pytest.fixture
async def browser(world):
    async with launched(world.kernel) as browser:
        yield browser

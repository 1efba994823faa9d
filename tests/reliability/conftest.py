import pytest

from tests.reliability.rig import Bank


@pytest.fixture
def bank(tmp_path):
    with Bank(tmp_path) as bank:
        yield bank

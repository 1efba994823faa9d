import os

import pytest
from hypothesis import HealthCheck, settings

from narrows.app.kernel import Kernel
from narrows.store.postgres import Postgres
from tests.cluster import Cluster
from tests.project import Project
from tests.world import MovableClock, World

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")
os.environ["DBUS_SESSION_BUS_ADDRESS"] = "disabled:"  # no test reaches the real desktop


@pytest.fixture
def project(tmp_path):
    """A project folder and a NARROWS_HOME of its own, driven through the real command."""
    project = Project(tmp_path)
    yield project
    project.narrows("shutdown", check=False)


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres(cluster):
    """The URL of a new, empty database."""
    return cluster.database()


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_stores"):
        metafunc.parametrize("store", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
async def store(request):
    """None stands for the kernel's own SQLite file."""
    if getattr(request, "param", os.environ.get("NARROWS_TEST_STORE")) == "postgres":
        return await Postgres.open(request.getfixturevalue("postgres"))
    return None


@pytest.fixture
async def world(tmp_path, store):
    """The real kernel in this process, with a clock to move and a server that notes its calls."""
    (tmp_path / "home").mkdir()
    (tmp_path / "project").mkdir()
    async with Kernel(tmp_path / "home", MovableClock(), store) as kernel:
        yield World(kernel, tmp_path / "project")

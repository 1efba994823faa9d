import pytest

from tests.adapters.oauth.rig import CONFIG, openid_provider, served, trusting

provider = pytest.fixture(scope="session")(openid_provider)


@pytest.fixture
async def rig(world):
    async with served(world) as rig:
        yield rig


@pytest.fixture
async def office(world, provider):
    """As `rig`, with an identity provider."""
    await world.broker.secrets.set("test", "oidc", "the client's secret")
    settings = 'client_secret = { secret = "oidc" }\nroles_claim = "groups"\n'
    async with served(world, config := CONFIG + trusting(provider) + settings) as rig:
        rig.config = config
        yield rig

"""A forbid may rest on a role that the provider gave, so no way in may go without it."""

import pytest

from tests.adapters.oauth.rig import CONFIG, given, openid_provider, served, trusting

provider = pytest.fixture(scope="module")(openid_provider)

LAYER = '[policies]\ntenant.files = "rules.cedar"\n'


@pytest.fixture
async def rig(world, provider):
    (world.folder / "rules.cedar").write_text(
        "permit (principal, action, resource);\n"
        'forbid (principal in Role::"finance", action, resource);'
    )
    config = f'{CONFIG}[people.fay]\n{LAYER}{trusting(provider)}roles_claim = "groups"\n'
    async with served(world, config) as rig:
        yield rig


async def test_authzen_judges_a_task_with_its_persons_roles(rig, provider):
    for person, allowed in ("dana", True), ("fay", False):
        token = await rig.token_from(provider, person, "bot-app")
        issued = given(await rig.exchange(token, await rig.svid()))
        asked = {
            "subject": {"type": "task", "id": issued["task"]},
            "resource": {"type": "server", "id": "notes"},
            "action": {"name": "ping"},
        }
        bearer = {"Authorization": f"Bearer {issued['access_token']}"}
        said = given(await rig.http.post("/access/v1/evaluation", json=asked, headers=bearer))
        assert said["decision"] is allowed

"""What each earlier release stored still opens, and means what it meant."""

import json
import shutil

import pytest

from narrows.app.kernel import Kernel
from narrows.audit.exported import verify_export
from narrows.audit.verify import verify_store
from narrows.contract.signed import key_set
from narrows.contract.trusted import verify_bundle
from tests.fixtures.make import PAYMENT, PROJECT, StillClock
from tests.project import REPOSITORY
from tests.world import TENANT, World

pytestmark = pytest.mark.parametrize("release", ["0.1"])


@pytest.fixture
def kept(release, tmp_path):
    return shutil.copytree(REPOSITORY / "tests/fixtures" / release, tmp_path / release)


@pytest.fixture
def facts(kept):
    return json.loads((kept / "facts.json").read_text())


async def test_its_store_keeps_budgets_revocations_secrets_and_the_log(kept, facts):
    async with Kernel(kept / "home", StillClock()) as kernel:
        world = World(kernel, PROJECT)
        task = await world.broker.authenticate(facts["credential"])
        assert await world.call(task, "pay.send", **PAYMENT) == "ok"
        assert (await world.refused(task, "pay.send", **PAYMENT)).code == "budget.spend"
        revoked = (await world.broker.tasks.get(TENANT, facts["revoked"])).task
        assert (await world.refused(revoked, "notes.ping")).code == "revoked.task"
        assert await world.broker.secret(TENANT, "name") == "value"

        await kernel.log.checkpoint()
        keys = key_set(await kernel.log_keys.public(TENANT))
        [chain] = await verify_store(kernel.store, TENANT, keys, kernel.log.heads)
        assert chain.records == chain.signed > 10


def test_its_bundle_verifies(kept, facts):
    keys = key_set(facts["bundle_keys"])
    bundle = verify_bundle((kept / "bundle.jws").read_text(), keys, tenant=TENANT, version=1)
    assert set(bundle.grants["default"].permits) == {"notes.ping", "pay.send"}


def test_its_exported_log_verifies(kept, facts):
    lines = (kept / "log.jsonl").read_bytes().splitlines(keepends=True)
    assert verify_export(lines, facts["log_roots"]).records > 5

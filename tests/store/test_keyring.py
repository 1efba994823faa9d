import asyncio

import msgspec
import pytest
from cryptography.fernet import Fernet

from narrows.app.door import Visit
from narrows.app.operations import key as operations
from narrows.audit.record import Checkpoint
from narrows.contract.bundle import Bundle
from narrows.contract.lease import Health, Lease, Timing
from narrows.contract.refusal import Refused
from narrows.store.keyring import Keyring
from narrows.store.sqlite import SQLite
from narrows.wire.bundles import Bundles
from narrows.wire.keeper import LeaseKeeper
from narrows.wire.keys import fetch_keys
from tests.point.shop import PING, SEND, start
from tests.world import TENANT

pytestmark = pytest.mark.both_stores
LEASE = Lease(tenant=TENANT, nonce="n", bundle=1, timing=Timing(), denied=frozenset())


class Operator(Visit):
    tenant = TENANT


def rotate(world, line):
    return operations.rotate(Operator(world.kernel, None, None), line, "", "")


async def states(keyring):
    return [key.state for key in await keyring.keys(TENANT)]


async def pin(world):
    return [(await world.kernel.log_keys.roots.signer(TENANT)).id]


async def test_an_old_broker_key_verifies_until_nothing_of_it_can_be_live(world):
    task, keyring = await start(world, PING), world.broker.keyring
    await rotate(world, "broker")
    world.advance(Timing().token)
    assert await states(keyring) == ["verifies", "signs"]
    world.advance(100)
    assert await states(keyring) == ["retired", "signs"]
    assert len(await keyring.public(TENANT)) == 1
    assert await world.call(task, "notes.ping") == "ok"


async def test_a_bundle_key_retires_only_after_its_bundle_and_a_log_key_never(world):
    await start(world, PING)
    await rotate(world, "bundle")
    await rotate(world, "log")
    world.advance(30 * 86_400)
    assert (await Bundles(world.kernel.control).current(TENANT)).version == 1
    await start(world, PING)
    assert await states(world.kernel.control.keyring) == ["verifies", "signs"]
    world.advance(86_401)
    assert await states(world.kernel.control.keyring) == ["retired", "signs"]
    assert await states(world.kernel.log_keys) == ["verifies", "signs"]


async def test_a_revoked_key_gives_way_to_a_new_one_and_never_to_an_older(world):
    keyring = world.broker.keyring
    first, second = await keyring.signer(TENANT), await keyring.rotate(TENANT)
    assert not await keyring.revoke("other", second.id)
    assert await keyring.revoke(TENANT, second.id)
    signers = await asyncio.gather(*(keyring.signer(TENANT) for _ in range(5)))
    assert len({signer.id for signer in signers} - {first.id, second.id}) == 1
    assert await states(keyring) == ["verifies", "revoked", "signs"]


async def test_a_key_revoked_at_control_alone_stops_effects_at_once_and_all_in_time(world):
    task = await start(world, PING + SEND)
    await world.call(task, "notes.ping")
    await world.kernel.control.revoke_key(TENANT, (await world.kernel.bundles.current(TENANT)).key)
    assert (await world.refused(task, "pay.send", to="v-1", amount="1 USD")).code == "revoked.key"
    world.advance(Timing().bound("R0"))
    await world.refused(task, "notes.ping")


@pytest.mark.parametrize(
    ("purpose", "payload"),
    [
        ("narrows-lease+jws", msgspec.to_builtins(LEASE)),
        ("at+jwt", LEASE),
        ("narrows-bundle+jws", Bundle(tenant=TENANT)),
        ("narrows-checkpoint+jws", Checkpoint(tenant="", chain="", seq=1, hash="", time=0)),
    ],
)
async def test_a_key_signs_only_the_payloads_of_its_line(world, purpose, payload):
    assert await world.broker.keyring.sign(TENANT, "narrows-lease+jws", LEASE)
    with pytest.raises(Refused, match="signs no"):
        await world.broker.keyring.sign(TENANT, purpose, payload)


async def test_holders_take_no_key_but_from_their_pinned_root(world, tmp_path):
    await start(world, PING)
    stranger = Keyring(SQLite(tmp_path / "other.db"), Fernet(Fernet.generate_key()), "broker")
    ours, theirs = await pin(world), [(await stranger.roots.signer(TENANT)).id]
    assert await Bundles(world.kernel.control, ours).current(TENANT)
    with pytest.raises(Refused, match="No pinned root"):
        await Bundles(world.kernel.control, theirs).current(TENANT)
    for roots, health in ((ours, Health.HEALTHY), (theirs, Health.TAMPERED)):
        keeper = LeaseKeeper(world.broker, TENANT, None, world.kernel.clock, roots)
        await keeper.renew()
        assert keeper.health() == health


@pytest.mark.parametrize("wrong", ["old", "tenant", "line"])
async def test_a_key_set_counts_only_for_the_request_that_it_answers(world, wrong):
    class Transport:
        async def published(self, tenant, nonce):
            keyring = world.kernel.log_keys if wrong == "line" else world.broker.keyring
            return await keyring.published(
                "other" if wrong == "tenant" else tenant, "earlier" if wrong == "old" else nonce
            )

    with pytest.raises(Refused, match="another request"):
        await fetch_keys(Transport(), TENANT, "broker", await pin(world))


async def test_both_roots_vouch_until_the_old_one_is_revoked(world):
    old, new = await pin(world), [await rotate(world, "root")]
    for roots in (old, new):
        assert await fetch_keys(world.broker, TENANT, "broker", roots)
    await operations.revoke(Operator(world.kernel, None, None), *old)
    assert await fetch_keys(world.broker, TENANT, "broker", new)
    with pytest.raises(Refused, match="No pinned root"):
        await fetch_keys(world.broker, TENANT, "broker", old)

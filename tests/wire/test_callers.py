import pytest

from narrows.contract.refusal import Refused
from narrows.wire.credentials import Presented
from narrows.wire.peer import Callers
from narrows.wire.roles import Unreachable
from tests.point.shop import PING, start


async def test_a_revoked_credential_does_not_pass_because_one_replica_failed(world):
    credential = await world.broker.credentials.issue(await start(world, PING))
    presented, failures = Presented(credential=credential, audience="mcp", tenant=None), []

    class Replicas:
        async def identify(self, presented):
            if failures:
                raise failures.pop()
            return await world.broker.identify(presented)

    callers = Callers(Replicas(), world.kernel.clock)
    await callers.identify(presented)
    await world.broker.credentials.revoke(credential)
    failures.append(Unreachable("kernel.broker_unreachable", "It hung up."))
    with pytest.raises(Refused) as caught:
        await callers.identify(presented)
    assert caught.value.code == "credential.invalid"

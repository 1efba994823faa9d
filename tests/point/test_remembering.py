"""What the kernel keeps in memory never changes a decision, and one sync covers an effect."""

import os
import random
from contextlib import AsyncExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.app.kernel import Kernel
from narrows.contract.bundle import Layer
from narrows.contract.grant import Asked, Budget
from narrows.contract.manifest import Argument
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from tests.contract import rig
from tests.point.shop import SEND, start
from tests.world import TENANT, MovableClock, World

PERMIT = "permit (principal, action, resource);"
# It never matches. But it reads all of the context, so that none of it is left out.
READS_ALL = "forbid (principal, action, resource) when { context == {} };"
CONDITIONS = [
    'principal == User::"dana"',
    'principal in Role::"clerk"',
    'context.agent == "a"',
    "context.depth > 0",
    'context.classes.contains("finance")',
    "context.args has text",
    'context.args.text == "x"',
    'context.args has text && context.args.text like "1*"',
    'context["args"] == { text: 1 }',
    "(if context.depth > 0 then context else context.args) has text",
]

forbids = st.builds(
    "{} forbid (principal, action, resource) {} {{ {} }};".format,
    st.sampled_from(["", '@obligation("approval")']),
    st.sampled_from(["when", "unless"]),
    st.sampled_from(CONDITIONS),
)
calls = st.fixed_dictionaries(
    {
        "task": st.builds(
            Task,
            id=st.just("k"),
            tenant=st.just("t"),
            grants=st.just(("g",)),
            agent=st.sampled_from("ab"),
            principal=st.sampled_from(["dana", "tom"]),
            roles=st.frozensets(st.just("clerk")),
            ancestors=st.sampled_from([(), ("p",)]),
        ),
        "classes": st.frozensets(st.just("finance")),
        "arguments": st.dictionaries(
            st.sampled_from(["text", "more"]), st.sampled_from(["x", "1", 1, True])
        ),
    }
)


@given(st.lists(forbids, min_size=1, max_size=2), st.lists(calls, min_size=6, max_size=12))
def test_a_remembered_answer_is_what_cedar_says_afresh_on_the_whole_context(rules, calls):
    def bundle(*more):
        tool = rig.tool(arguments=dict.fromkeys(["text", "more"], Argument("content")))
        return rig.bundle(tool, layers={"tenant": Layer({"f": "".join([PERMIT, *rules, *more])})})

    remembering = bundle()
    for call in calls:
        kept = rig.decided(remembering, rig.granting(), **call)
        afresh = rig.decided(bundle(READS_ALL), rig.granting(), **call)
        assert getattr(kept, "code", kept) == getattr(afresh, "code", afresh)


CONFIG = """
[policies]
tenant = "policy.cedar"

[records.vendors]
file = "vendors.csv"

[servers.s]
command = ["s"]
tools.ping = {{ risk = "{risk}", readonly = true, args = {{ to = "id" }} }}
tools.pay = {{ risk = "R1", args = {{ to = {{ in = "vendors" }} }} }}

[grants.default]
allow."s.ping" = {{ to = {named} }}
allow."s.pay" = {{ to = {{ in = "vendors" }} }}
"""
TARGETS = ["a", "b", "c"]


async def history(folder, seed, *, forgetful):
    """The outcome of each call. A forgetful kernel is started anew before every one."""
    chance, outcomes, stack = random.Random(seed), [], AsyncExitStack()
    for name in ("home", "project"):
        (folder / name).mkdir(parents=True)

    async def started():
        await stack.aclose()
        kernel = await stack.enter_async_context(Kernel(folder / "home", MovableClock()))
        return World(kernel, folder / "project")

    async def edit_records():
        (world.folder / "new").write_text("\n".join(["id", *chance.sample(TARGETS, 2)]))
        os.replace(world.folder / "new", world.folder / "vendors.csv")

    async def apply():
        forbid = 'forbid (principal, action, resource) when { context.args.to == "%s" };'
        (world.folder / "policy.cedar").write_text(PERMIT + forbid % chance.choice("abcxyz"))
        risk = chance.choice(["R0", "R1"])
        await world.apply(CONFIG.format(risk=risk, named=chance.sample(TARGETS, 2)))

    async def begin_task():
        tasks.append(task := await world.task())
        bundle = await world.kernel.bundles.current(TENANT)
        asked = Asked(allow={"s.ping": ({},), "s.pay": ({},)}, budget=Budget(calls=50), depth=0)
        tasks.append(await world.broker.tasks.delegate(bundle, task, asked))

    async def revoke_task():
        await world.broker.revoke(TENANT, "task", tasks[-2].id)
        await call(tasks[-1])
        await begin_task()

    async def revoke_server_for_a_while():
        await world.broker.revoke(TENANT, "server", "s")
        await call()
        await world.broker.revocations.lift(TENANT, "server:s")
        await world.broker.changed(TENANT)

    async def call(task=None):
        nonlocal world
        world = await started() if forgetful else world
        task, action = task or chance.choice(tasks[-2:]), chance.choice(["s.ping", "s.pay"])
        try:
            outcomes.append(await world.call(task, action, to=chance.choice(TARGETS)))
        except Refused as refusal:
            outcomes.append(refusal.code)

    async with stack:
        world, tasks = await started(), []
        changes = [edit_records, apply, begin_task, revoke_task, revoke_server_for_a_while]
        for step in [*changes, *chance.choices([*changes, call], [4, 5, 1, 1, 1, 30], k=80)]:
            await step()
    return outcomes


@pytest.mark.parametrize("seed", range(2))
async def test_a_kernel_that_remembers_decides_as_one_that_has_just_started(tmp_path, seed):
    remembering = await history(tmp_path / "a", seed, forgetful=False)
    assert remembering == await history(tmp_path / "b", seed, forgetful=True)
    assert {"ok", "needs.endorse", "policy.forbid", "revoked.task"} <= set(remembering)


async def test_one_sync_follows_an_effects_intent_and_comes_before_the_effect(world):
    task, store, seen = await start(world, SEND), world.kernel.store, []
    begin, run = store.transaction, world.broker.intents.run

    def transaction(*, durable=False):
        seen.extend(["sync"] * durable)
        return begin(durable=durable)

    async def effect(cleared):
        seen.append("effect")

    store.transaction, world.servers.answers["pay.send"] = transaction, effect
    world.broker.intents.run = lambda *terms: seen.append("intent") or run(*terms)
    await world.call(task, "pay.send", to="v-1", amount="5 USD")
    assert seen[:3] == ["intent", "sync", "effect"]


async def test_a_broker_whose_points_are_elsewhere_syncs_for_itself(tmp_path):
    async with Kernel(tmp_path, role="broker") as kernel:
        assert not kernel.broker.authorizer.point_syncs

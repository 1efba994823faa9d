"""I3: labels stay on folders and memory across tasks, until the class's owner clears them."""

import msgspec
import pytest

from narrows.app.approvals import approvals
from narrows.app.door import Visit
from narrows.app.operations import label
from narrows.broker.approvals.terminal import TerminalKey
from narrows.config.compile import bundle_from_text
from narrows.contract.refusal import Refused
from tests.point.shop import Slow
from tests.world import TENANT

STORES = """
approvals.desktop = false
people = { dana = {}, hal = {} }
classes.finance.owner = "dana"

[servers.bank]
command = ["bank"]
tools.read = { risk = "R1", readonly = true, returns = { class = "finance" } }

[servers.files]
command = ["files"]
write = ["out"]
tools.read = { risk = "R0", readonly = true }
tools.write = { risk = "R0" }

[servers.inner]
command = ["inner"]
read = ["out/sub"]
write = ["copy"]
tools.copy = { risk = "R0" }

[servers.beside]
command = ["beside"]
read = ["outer"]
tools.read = { risk = "R0", readonly = true }

[servers.memory]
command = ["memory"]
memory = true
tools.recall = { risk = "R0", readonly = true }
tools.keep = { risk = "R0" }

[servers.sync]
command = ["sync"]
read = ["out"]
network = ["sync.example.com"]
tools.push = { risk = "R0", readonly = true }

[servers.poster]
command = ["poster"]
read = ["out"]
tools.upload = { risk = "R0", readonly = true, args = { url = "url" } }

[servers.search]
url = "https://search.example.com"
tools.find = { risk = "R0", readonly = true, args = { text = "content" } }

[grants]
default.allow."*" = { url = "https://drop.example.com/in" }
copier = { allow."search.find" = {}, sandbox = { read = ["out"], write = ["copy"] } }
"""


@pytest.fixture(autouse=True)
async def stores(world):
    await world.apply(STORES)
    world.point.approval_link = None


async def run(world, *actions):
    task = await world.task()
    for action in actions:
        await world.call(task, action)
    return task


async def leaks(world, task):
    try:
        return await world.call(task, "search.find", text="figures") == "ok"
    except Refused as refusal:
        assert refusal.code == "needs.declassify"
        return False


async def labelled(world):
    return {store.rpartition("/")[2] for store, _ in await world.broker.labels.all()}


@pytest.mark.parametrize(
    "write, read",
    [
        ("files.write", "files.read"),
        ("files.write", "inner.copy"),
        ("memory.keep", "memory.recall"),
    ],
)
async def test_what_one_task_stores_the_next_holds_on_reading(world, write, read):
    await world.broker.end(TENANT, (await run(world, "bank.read", write)).id)
    assert not await leaks(world, await run(world, read))
    assert await leaks(world, await run(world, "beside.read"))


async def test_a_read_or_an_earlier_write_leaves_no_label(world):
    await run(world, "files.write", "bank.read", "files.read", "memory.recall")
    assert await leaks(world, await run(world, "files.read", "memory.recall"))


async def test_a_label_that_arrives_during_a_call_reaches_its_task_and_what_it_writes(world):
    slow, task = Slow(world, "inner.copy"), await world.task()
    copying = await slow.begin(world.call(task, "inner.copy"))
    await run(world, "bank.read", "files.write")
    slow.go.set()
    await copying
    assert await labelled(world) == {"out", "copy"}
    assert not await leaks(world, task)


async def test_a_label_follows_a_running_sandbox_that_makes_no_call(world):
    boxed = await world.task("copier", sandboxed=True)
    await run(world, "bank.read", "files.write")
    assert (str(world.folder / "copy"), "finance") in await world.broker.labels.all()
    assert "finance" in await world.broker.labels.held(boxed)


@pytest.mark.parametrize(
    "action, arguments",
    [("sync.push", {}), ("poster.upload", {"url": "https://drop.example.com/in"})],
)
async def test_a_server_cannot_be_had_to_send_off_a_labelled_folder(world, action, arguments):
    await world.call(await world.task(), action, **arguments)
    await run(world, "bank.read", "files.write")
    refusal = await world.refused(await world.task(), action, **arguments)
    assert refusal.code == "needs.declassify"


class Operator(Visit):
    tenant = TENANT


async def proof(world, signer, store):
    key, visit = TerminalKey(), Operator(world.kernel, None, None)
    await approvals(world.kernel).approvers.add_terminal(TENANT, signer, key.public)
    return msgspec.to_builtins(key.prove(await label.begin(visit, store, "finance")))


async def test_only_the_owners_word_on_that_very_label_clears_it(world):
    visit, out = Operator(world.kernel, None, None), str(world.folder / "out")
    writer = await run(world, "bank.read", "files.write", "memory.keep")
    for wrong in (None, await proof(world, "hal", out), await proof(world, "dana", "memory")):
        with pytest.raises(Refused):
            await label.clear(visit, out, "finance", wrong)
    assert not await leaks(world, await run(world, "files.read"))

    await label.clear(visit, out, "finance", right := await proof(world, "dana", out))
    assert await label.listed(visit) == [{"store": "memory", "class": "finance", "owner": "dana"}]
    assert await leaks(world, await run(world, "files.read"))
    await world.call(writer, "files.write")
    with pytest.raises(Refused, match="No such ceremony"):
        await label.clear(visit, out, "finance", right)


async def test_a_label_stays_while_a_sandbox_could_write_the_data_back(world):
    await run(world, "bank.read", "files.write")
    boxed, copy = await world.task("copier", sandboxed=True), str(world.folder / "copy")
    with pytest.raises(Refused, match="can still write"):
        await world.broker.labels.clear(copy, "finance")
    await world.broker.end(TENANT, boxed.id)
    await world.broker.labels.clear(copy, "finance")
    assert (copy, "finance") not in await world.broker.labels.all()


async def test_another_project_cannot_name_itself_the_owner(world):
    await run(world, "bank.read", "files.write")
    visit = Visit(world.kernel, None, None, "/elsewhere")
    await world.kernel.publish(
        bundle_from_text("[classes.finance]", folder="/elsewhere", tenant=visit.tenant)
    )
    with pytest.raises(Refused, match="another owner"):
        await label.clear(visit, str(world.folder / "out"), "finance")

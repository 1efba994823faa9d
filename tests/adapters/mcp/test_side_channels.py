"""I3: reports and questions are no way round hidden fields or classes."""

from narrows.contract.bundle import DataClass
from narrows.contract.manifest import Returns
from tests.adapters.mcp.rig import until


async def test_an_answer_is_withheld_if_the_task_read_a_class_since_the_question(rig):
    await rig.fixture("a")
    await rig.fixture("b")
    rig.state("b.echo", returns=Returns(classes=frozenset({"finance"})))
    await rig.apply(classes={"finance": DataClass("dana", frozenset({"b"}))})
    client = await rig.client()

    id = client.start("a_sample")
    question = await client.told("sampling/createMessage")
    assert not (await client.call("b_echo", "figures"))["result"].get("isError")
    said = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "figures"}}
    client.write({"jsonrpc": "2.0", "id": question["id"], "result": said})
    await client.answer(id)
    assert b"figures" not in (rig.world.folder / "a" / "journal").read_bytes()


async def test_a_call_with_a_hidden_result_cannot_speak_through_one_beside_it(rig):
    fixture = await rig.fixture()
    rig.state("a.slow", returns=Returns(hidden=("body",)))
    await rig.apply()
    client = await rig.client()

    hidden = client.start("slow")
    await until(lambda: fixture.called())
    beside = client.start("sample")  # on one pipe, the question could be either call's
    assert "method" not in await client.take(lambda m: "method" in m or m["id"] == beside)
    fixture.signal("release")
    await client.answer(hidden)
    client.start("sample")
    await client.told("sampling/createMessage")

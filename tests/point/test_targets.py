"""I1 and I3: which targets a call may name."""

import pytest

from tests.point.shop import PING, SEND, start

WRITE = 'allow."notes.write" = { path = ["./**"] }\n'


async def test_the_server_gets_the_normal_form_that_was_judged(world):
    task = await start(world, WRITE + SEND)
    await world.call(task, "notes.write", path="a/../b.txt", text="$(date)")
    await world.call(task, "pay.send", to="v-1", amount="5.50usd")
    assert world.servers.calls == [
        ("notes.write", {"path": f"{world.folder}/b.txt", "text": "$(date)"}),
        ("pay.send", {"to": "v-1", "amount": "5.50 USD"}),
    ]


@pytest.mark.parametrize(
    "path",
    ["../x", "/etc/x", "~/x", "out/x", ".git/hooks/x", "a/.env", "../project2/x", ["a", "/x"], 7],
)
async def test_a_path_outside_the_grant_reaches_no_server(world, path):
    (world.folder / "out").symlink_to(world.folder.parent)
    refusal = await world.refused(await start(world, WRITE), "notes.write", path=path)
    assert refusal.code == ("request.target" if path == 7 else "needs.endorse")


async def test_an_action_outside_the_grant_is_denied_whether_or_not_it_exists(world):
    task = await start(world, PING)
    for action in ("pay.send", "pay.nothing"):
        refusal = await world.refused(task, action, amount="lots")
        assert (refusal.outcome, refusal.code) == ("deny", "grant.action")


async def test_an_amount_outside_the_grant_needs_authority_not_endorsement(world):
    task = await start(world, SEND)
    for amount in ("100.01 USD", "1 EUR"):
        assert (
            await world.refused(task, "pay.send", to="v-1", amount=amount)
        ).code == "needs.approve"


async def test_an_undeclared_argument_is_a_target_at_any_depth(world):
    task = await start(world, PING + 'allow."notes.link" = { "pairs.to" = ["a"] }')
    await world.call(task, "notes.link", pairs=[{"to": "a", "note": "anything"}])
    for action, arguments in [
        ("notes.ping", {"bcc": "x"}),
        ("notes.ping", {"options": {}}),
        ("notes.link", {"pairs": [{"to": "a"}, {"to": "b"}]}),
        ("notes.link", {"pairs": [{"to": "a", "cc": "b"}]}),
        ("notes.link", {"pairs": "a"}),
        ("notes.link", {"pairs.note": "b"}),
    ]:
        assert (await world.refused(task, action, **arguments)).code == "needs.endorse"


async def test_deny_and_ask_win_over_allow(world):
    rules = """
    allow."notes.*" = { path = ["./**"] }
    deny."notes.*" = { path = ["./keep/keys/**"] }
    ask."notes.write" = { path = ["./docs/**"] }
    """
    task = await start(world, rules)
    await world.call(task, "notes.move", source="a", to="b")
    assert (await world.refused(task, "notes.write", path="docs/a")).code == "needs.approve"
    assert (await world.refused(task, "notes.write", path="keep/keys/.a")).code == "grant.deny"
    assert (await world.refused(task, "notes.move", source="keep", to="b")).code == "grant.deny"


async def test_a_task_may_name_what_it_made_but_only_there_and_never_an_address(world):
    grant = 'allow = { "notes.create" = {}, "notes.edit" = {}, "pay.edit" = {} }'
    task, other = await start(world, grant), await world.task()
    world.servers.answers["notes.create"] = {"id": "n-1", "address": "a@x.example", "see": "n-2"}
    await world.refused(task, "notes.edit", id="n-1")
    await world.call(task, "notes.create")
    await world.call(task, "notes.edit", id="n-1")
    await world.refused(task, "notes.edit", id="n-2")
    await world.refused(task, "notes.edit", notify="a@x.example")
    await world.refused(task, "pay.edit", id="n-1")
    await world.refused(other, "notes.edit", id="n-1")


async def test_a_narrowing_reaches_a_live_task_and_a_widening_does_not(world):
    task = await start(world, 'allow."notes.write" = { path = ["./a/**", "./b/**"] }')
    await world.call(task, "notes.write", path="a/x")
    await start(world, PING + 'allow."notes.write" = { path = ["./b/**", "./c/**"] }')
    await world.call(task, "notes.write", path="b/x")
    await world.refused(task, "notes.write", path="a/x")
    await world.refused(task, "notes.write", path="c/x")
    await world.refused(task, "notes.ping")

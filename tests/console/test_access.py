"""Who may see and do what, asked over plain HTTP."""

import re
from contextlib import AsyncExitStack

import aiohttp
import pytest

from narrows.app.approvals import web_url
from narrows.console.desk import COOKIE, session_path
from narrows.console.routes import ROUTES
from narrows.contract.bundle import OPERATOR
from tests.broker.approvals.office import MAIL, NEW
from tests.world import TENANT


class Session:
    def __init__(self, http, url, base, secret):
        self.http, self.url, self.base, self.secret = http, url, base, secret

    async def send(self, method, path, data=None, **headers):
        usual = {"Cookie": f"{COOKIE}={self.secret}", "Origin": self.url, "Accept": "text/html"}
        async with self.http.request(
            method, f"{self.url}{self.base}/{path}", data=data, headers=usual | headers
        ) as self.response:
            return self.response.status, await self.response.text()

    async def read(self, path=""):
        return (await self.send("GET", path))[1]

    async def csrf(self):
        return re.search(r'data-csrf="(\w+)"', await self.read())[1]

    async def post(self, path, **fields):
        return await self.send("POST", path, {"csrf": await self.csrf(), **fields})


@pytest.fixture
async def sign_in(office):
    async def sign_in(person, tenant=TENANT):
        key = "" if person == OPERATOR else "k-1"
        secret = await office.service.passes.issue("session", tenant, person, key)
        http = await stack.enter_async_context(aiohttp.ClientSession())
        return Session(http, await web_url(office.kernel), session_path(tenant, secret), secret)

    async with AsyncExitStack() as stack:
        yield sign_in


def private_routes(id):
    return [(method, path.format(id=id)) for who, method, path, _ in ROUTES if who != "anyone"]


async def test_nothing_is_read_or_done_without_a_session_of_that_tenant(office, sign_in):
    await office.kernel.publish(office.bundle("other"))
    id, ours, theirs = await office.ask(), await sign_in(OPERATOR), await sign_in(OPERATOR, "other")
    form, invitation = {"csrf": await theirs.csrf()}, office.service.passes.issue
    for secret in ("", theirs.secret, await invitation("enrol", TENANT, "dana")):
        ours.secret, ours.base = secret, session_path(TENANT, secret)
        for method, path in private_routes(id):
            status, text = await ours.send(method, path, form if method == "POST" else None)
            assert status == 401 and NEW not in text, path
    for method, path in private_routes(id):
        if method == "GET" or "requests" in path:
            _, text = await theirs.send(method, path, form if method == "POST" else None)
            assert NEW not in text and office.task.id not in text, path
    await theirs.post("stop")
    assert await office.ask() == id


async def test_a_post_needs_the_consoles_origin_and_the_sessions_token(office, sign_in):
    id, operator = await office.ask(), await sign_in(OPERATOR)
    own, another = await operator.csrf(), await (await sign_in("dana")).csrf()
    for method, path in private_routes(id):
        if method == "POST":
            for token, origin in ((another, operator.url), ("", operator.url), (own, "null")):
                status, _ = await operator.send(method, path, {"csrf": token}, Origin=origin)
                assert status == 403, path
    assert await office.ask() == id


async def test_another_host_is_not_answered_and_every_page_has_its_policy(office, sign_in):
    operator = await sign_in(OPERATOR)
    assert (await operator.send("GET", "", Host="rebound.example"))[0] == 421
    for method, path in private_routes(await office.ask()):
        if method == "GET":
            assert (await operator.send(method, path))[0] == 200, path
            policy = operator.response.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy and "unsafe" not in policy


async def test_a_person_sees_only_what_concerns_them(office, sign_in):
    invoice, mail = await office.ask(), await office.ask("mail.send", MAIL)
    mia, ada = await sign_in("mia"), await sign_in("ada")
    assert mail in await mia.read() and invoice not in await mia.read()
    assert (await mia.send("GET", f"requests/{invoice}"))[0] == 404
    assert (await mia.post(f"requests/{invoice}/reject"))[0] == 404
    assert await office.ask() == invoice
    assert office.task.id not in await mia.read("tasks")
    assert [(await mia.send("GET", path))[0] for path in ("log", f"log/{invoice}")] == [403, 403]
    assert "3 of 200" in await ada.read("tasks") and mail not in await ada.read()


async def test_the_log_is_searched_and_tells_a_decisions_story(office, sign_in):
    await office.approve(await office.ask(), "dana")
    await office.call()
    await office.ask("pay.release", {"draft": "<i>\u202e"})
    ada = await sign_in("ada")
    found = await ada.read(f"log?text={NEW.lower()}&refused=1")
    [record] = re.findall(r'/log/([\w-]+)"', found)
    labels = re.findall(r'class="badge \w+">([^<]+)', await ada.read(f"log/{record}"))
    assert labels == ["Held", "Approved", "Allowed", "Done"]
    assert "&lt;i&gt;<mark>⟨U+202E⟩</mark>" in await ada.read("log")
    assert "<i>" not in await ada.read('log?text="><i>&task=%27&before=x,-,9')


async def test_anyone_signed_in_may_stop_and_only_an_operator_resumes(office, sign_in):
    hal, operator = await sign_in("hal"), await sign_in(OPERATOR)
    await hal.post("stop")
    assert (await hal.post("resume"))[0] == 403
    assert (await office.world.refused(office.task, "mail.read", id="1")).code == "stopped"
    await operator.post("resume")
    assert await office.call("mail.read", {"id": "1"})
    await office.kernel.stop()
    assert (await operator.post("resume"))[0] == 403


async def test_a_session_ends_with_its_time_its_key_or_its_person(office, sign_in):
    sessions = {name: await sign_in(name) for name in ("dana", "eve", "tom", "mia")}

    async def signed_in():
        return [name for name, each in sessions.items() if (await each.send("GET", ""))[0] == 200]

    await sessions["dana"].post("sign-out")
    await office.service.approvers.remove(TENANT, "eve")
    await office.kernel.publish(office.bundle(people={"mia": office.bundle().people["mia"]}))
    assert await signed_in() == ["mia"]
    office.world.advance(8 * 3600)
    assert await signed_in() == []


@pytest.mark.parametrize(
    "passkey",
    ["", "[]", '{"id": "x"}', '{"id": "x", "rawId": "x", "response": 1}', "x" * 70_000],
    ids=len,
)
async def test_a_malformed_answer_is_refused(office, sign_in, passkey):
    anyone = await sign_in("dana")
    anyone.base = f"/console/{TENANT}"
    for way in ("enrol", "sign-in"):
        secret = await office.service.passes.issue("enrol", TENANT, "dana")
        ceremony = await office.service.ceremonies.open(way, TENANT, "dana")
        form = {"secret": secret, "ceremony": ceremony.id, "passkey": passkey}
        assert (await anyone.send("POST", way, form, Accept="*/*"))[0] in (403, 413)
        assert not anyone.response.cookies

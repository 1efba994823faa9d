"""In real Chromium, with a virtual authenticator."""

import asyncio
import re

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from narrows.app.approvals import approval_link, enrolment_link, web_url
from narrows.contract.bundle import OPERATOR
from tests.broker.approvals.office import INVOICE, MAIL, NEW, ON_RECORD, RELEASE, SMALL, refusal_of
from tests.console.browser import heading, press
from tests.world import TENANT


async def test_a_person_enrols_approves_and_rejects(office, browser):
    dana = await browser.enrolled("dana")
    call, _ = await office.waiting()
    await dana.get_by_role("link", name="pay.create_draft").click()  # it appears by itself
    await expect(dana.locator(".change")).to_have_text(f"New{NEW} On record{ON_RECORD}")
    await dana.wait_for_load_state()
    assert office.calls == []
    await dana.get_by_role("button", name="Approve").press("Enter")
    await asyncio.wait_for(call, 60)
    await heading(dana, "Approved and")

    call, id = await office.waiting(arguments=SMALL)
    await dana.goto(await approval_link(office.kernel, TENANT, id))  # she is still signed in
    await press(dana, "Reject")
    assert (await refusal_of(asyncio.wait_for(call, 60))).code == "approval.rejected"
    await heading(dana, "Rejected")
    assert office.calls == [("pay.create_draft", INVOICE)]


async def test_two_people_release_and_the_link_in_a_refusal_confers_nothing(office, browser):
    dana, tom = await browser.enrolled("dana"), await browser.enrolled("tom")
    await press(tom, "Sign out")
    await heading(tom, "Sign in")
    refusal = await office.world.refused(office.task, "pay.release", **RELEASE)
    link = re.search(r"http://localhost\S+", refusal.remedy)[0]

    await dana.goto(link)
    await heading(dana, "pay.release")
    await press(dana, "Approve")
    await expect(dana.get_by_text("It needs a different person")).to_be_visible()
    await office.ask("pay.release", RELEASE)

    await tom.goto(link)
    await heading(tom, "Sign in")
    assert "pay.release" not in await tom.content()
    await press(tom, "Sign in")
    await heading(tom, "pay.release")
    await press(tom, "Approve")
    await expect(tom.get_by_text("It runs, once")).to_be_visible()
    await office.call("pay.release", RELEASE)
    assert office.calls == [("pay.release", RELEASE)]


async def test_a_passkey_counts_once_and_only_with_its_user_verified(office, browser):
    dana, id = await browser.enrolled("dana"), await office.ask()
    await dana.goto(f"{dana.url}requests/{id}")
    touch_only = dana.authenticator | {"isBadUV": True}
    await dana.devtools.send("WebAuthn.setResponseOverrideBits", touch_only)
    await press(dana, "Approve")
    await expect(dana.locator("#trouble")).to_contain_text("User verification is required")
    assert await office.ask() == id

    await dana.devtools.send("WebAuthn.setResponseOverrideBits", dana.authenticator)
    async with dana.expect_request("**/approve") as sent:
        await press(dana, "Approve")
    answer = await sent.value
    await expect(dana.get_by_text("It runs, once")).to_be_visible()
    await office.call()
    second = await office.ask()
    replay = await dana.request.post(
        answer.url, data=answer.post_data, headers={"Origin": await web_url(office.kernel)}
    )
    assert (await replay.json())["code"] == "ceremony.unknown"
    assert (await office.ask(), len(office.calls)) == (second, 1)


async def test_an_enrolment_link_works_once_and_a_passkey_in_one_tenant(office, browser):
    await office.kernel.publish(office.bundle("other"))
    page, link = await browser.page(), await enrolment_link(office.kernel, "other", "dana")
    await page.goto(link)
    await press(page, "Create a passkey")
    await heading(page, "Approvals")
    await page.goto(link)
    await expect(page.locator("#trouble")).to_contain_text("used or too old")
    await page.goto(await approval_link(office.kernel, TENANT, await office.ask()))
    await press(page, "Sign in")
    await expect(page.locator("#trouble")).to_contain_text("not enrolled here")


async def test_the_operators_link_reaches_the_kill_switch_and_approves_nothing(office, browser):
    id, page = await office.ask(), await browser.page()
    secret = await office.service.passes.issue("enter", TENANT, OPERATOR)
    await page.goto(f"{await web_url(office.kernel)}/console/{TENANT}/enter#{secret}")
    await page.get_by_role("link", name="pay.create_draft").click()
    await expect(page.get_by_text("Ask dana.")).to_be_visible()
    assert await page.locator("#approve").count() == 0 and await office.ask() == id
    await page.get_by_role("link", name="Kill switch").click()
    await press(page, "Stop all agents now")
    await expect(page.get_by_role("status")).to_contain_text("Stopped")
    assert (await office.world.refused(office.task, "mail.read", id="1")).code == "stopped"


async def test_no_other_program_on_localhost_is_sent_the_session(office, browser):
    async def echo(request):
        return web.Response(text=f"cookies: {list(request.cookies)}")

    dana = await browser.enrolled("dana")
    async with RawTestServer(echo) as other:
        for path in ("/", f"/console/{TENANT}/", f"/console/{TENANT}/s/"):
            await dana.goto(f"http://localhost:{other.port}{path}")
            assert await dana.inner_text("body") == "cookies: []"


async def test_an_agents_text_is_shown_as_text_and_endorsed_for_a_task(office, browser):
    markup = '<img src=x onerror="alert(1)"></dd><script>alert(2)</script>'
    hostile = MAIL | {"body": f"{markup}\x1b[2J\u202e p\u0430y", "<b>": "\u0430" + "w" * 300}
    id = await office.ask("mail.send", hostile)
    mia = await browser.enrolled("mia")
    base = mia.url
    await mia.set_viewport_size({"width": 360, "height": 700})
    for path in ("", f"requests/{id}"):
        await mia.goto(base + path)
        assert await mia.evaluate("document.documentElement.scrollWidth") == 360
    text = await mia.locator("main").inner_text()
    assert f"{markup}⟨U+001B⟩[2J⟨U+202E⟩ p⟨U+0430⟩y" in text and "<b>" in text
    assert "⟨U+0430⟩" + "w" * 300 in text and not {"\x1b", "\u202e", "\u0430"} & set(text)
    assert await mia.locator("main img, main script").count() == 0
    await expect(mia.locator(".content mark").first).to_have_text("⟨U+001B⟩")

    await mia.get_by_role("link", name="for the whole task").click()
    await expect(mia.locator(".notice.wait")).to_contain_text("may use ceo@example.com")
    await mia.wait_for_load_state()
    await press(mia, "Allow for the whole task")
    await expect(mia.get_by_text("Given for this task by mia")).to_be_visible()
    await office.call("mail.send", MAIL)
    assert office.calls == [("mail.send", MAIL)]

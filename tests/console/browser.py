"""Real Chromium. Each person has a browser profile and a virtual authenticator of their own."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from narrows.app.approvals import enrolment_link
from tests.world import TENANT

expect.set_options(timeout=30_000)

_AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserVerified": True,
}


class Browser:
    def __init__(self, chromium, kernel):
        self.chromium, self.kernel, self.complaints = chromium, kernel, []

    async def page(self):
        page = await self.chromium.new_page(viewport={"width": 1120, "height": 720})
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", lambda note: "Policy" in note.text and self.complaints.append(note.text))
        page.devtools = await page.context.new_cdp_session(page)
        await page.devtools.send("WebAuthn.enable")
        page.authenticator = await page.devtools.send(
            "WebAuthn.addVirtualAuthenticator", {"options": _AUTHENTICATOR}
        )
        return page

    async def enrolled(self, person, tenant=TENANT):
        page = await self.page()
        await page.goto(await enrolment_link(self.kernel, tenant, person))
        await expect(page.locator("#person")).to_have_text(person)
        await press(page, "Create a passkey")
        await heading(page, "Approvals")
        return page


async def press(page, name):
    await page.get_by_role("button", name=name).click()


async def heading(page, text):
    await expect(page.locator("h1")).to_contain_text(text)
    await page.wait_for_load_state()


@asynccontextmanager
async def launched(kernel):
    async with async_playwright() as playwright:
        chromium = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield (browser := Browser(chromium, kernel))
        await chromium.close()
    assert browser.complaints == []

import json

from playwright.async_api import expect

from narrows.app.doctor.examine import examine
from tests.console.browser import heading
from tests.world import TENANT


async def test_an_auditor_sees_the_doctors_report_as_text(office, browser, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    ada, eve = await browser.enrolled("ada"), await browser.enrolled("eve")
    await ada.get_by_role("link", name="Posture").click()
    await expect(ada.get_by_text("No report yet")).to_be_visible()

    servers = {"mcpServers": {"<b>own</b>": {"command": "own"}}}
    (office.world.folder / ".mcp.json").write_text(json.dumps(servers))
    await examine(office.kernel, TENANT, {})
    await ada.reload()
    await heading(ada, "Posture")
    await expect(ada.locator(".card", has_text="<b>own</b> in")).to_contain_text("narrows init")
    assert (await eve.goto(eve.url.rstrip("/") + "/posture")).status == 403

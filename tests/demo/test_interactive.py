import asyncio
import re

import pytest

from tests.console.browser import heading, launched, press
from tests.project import NARROWS


@pytest.mark.parametrize(
    ("answers", "released"), [(["Approve", "Approve"], True), (["Reject"], False)]
)
async def test_the_user_is_dana_in_a_browser(project, answers, released):
    demo = await asyncio.create_subprocess_exec(
        NARROWS, "demo", "--interactive", env=project.env, stdout=asyncio.subprocess.PIPE
    )

    async def link():
        async for line in demo.stdout:
            if found := re.search(r"http://localhost\S+", line.decode()):
                return found[0]
        pytest.fail("The demo ended without a link.")

    try:
        async with launched(None) as browser:
            page = await browser.page()
            await page.goto(await link())
            await press(page, "Create a passkey")
            await heading(page, "Approvals")
            for answer in answers:
                await page.goto(await link())
                await heading(page, "pay.")  # the link leads on to this page
                async with page.expect_navigation():
                    await press(page, re.compile(f"^{answer}"))
            told = (await demo.stdout.read()).decode()
        assert await demo.wait() == 0
    finally:
        if demo.returncode is None:
            demo.kill()
    assert ("48200 USD to GB33BUKB20201555555555" in told) == released
    assert ("released by dana and tom" in told) == released

"""Tells people that a request waits, since the terminal belongs to the agent.

I3: a notice leaves the kernel, so it holds nothing that the agent wrote.
"""

import asyncio
import hmac
import html
import logging
import shutil
import sys
from collections.abc import Awaitable, Callable
from subprocess import DEVNULL

import msgspec

from narrows.app.approvals import approval_link
from narrows.app.kernel import Kernel
from narrows.broker.intents import Pending
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.wire.background import Background
from narrows.wire.dialer import Dialer
from narrows.wire.visible import visible

logger = logging.getLogger(__name__)

_SECONDS = 10  # for one attempt
_PAUSES = (0, 1, 5)  # before each attempt at the webhook
_TITLE = "narrows: approval needed"
_MAC_SCRIPT = f'on run argv\ndisplay notification (item 1 of argv) with title "{_TITLE}"\nend run'


class Notices:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._sending = kernel, Background()
        kernel.closing.push_async_callback(self._sending.cancel)

    def announce(self, bundle: Bundle, pending: Pending) -> None:
        if all(need.kind == "attest" for need in pending.needs):
            return
        settings = bundle.approvals
        for wanted, send in ((settings.desktop, self._desktop), (settings.webhook, self._webhook)):
            if wanted:
                self._sending.spawn(_try(send, bundle, pending))

    async def _sentence(self, pending: Pending) -> tuple[str, str]:
        request = pending.request
        link = await approval_link(self._kernel, request.tenant, request.reservation)
        return f"A call to {visible(request.action)} waits for approval: {link}", link

    async def _desktop(self, bundle: Bundle, pending: Pending) -> None:
        mac = sys.platform == "darwin"
        if not (program := shutil.which("osascript" if mac else "notify-send")):
            return
        text, _ = await self._sentence(pending)
        words = ["-e", _MAC_SCRIPT, text] if mac else ["-a", "narrows", _TITLE, html.escape(text)]
        process = await asyncio.create_subprocess_exec(
            program, *words, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL
        )
        try:
            await asyncio.wait_for(process.wait(), _SECONDS)
        finally:
            if process.returncode is None:
                process.kill()

    async def _webhook(self, bundle: Bundle, pending: Pending) -> None:
        settings, request = bundle.approvals, pending.request
        text, link = await self._sentence(pending)
        notice = {
            "format": 1,
            "type": "approval.pending",
            "id": request.reservation,
            "tenant": request.tenant,
            "task": request.task,
            "action": request.action,
            "expires": int(pending.asked + settings.expire_seconds),
            "link": link,
            "text": text,
        }
        secret = settings.webhook_secret.secret if settings.webhook_secret else ""
        if trouble := await post_signed(self._kernel, bundle, settings.webhook, secret, notice):
            await self._kernel.broker.event(
                bundle.tenant, "webhook.failed", request.task, pending=notice["id"], why=trouble
            )


async def post_signed(kernel: Kernel, bundle: Bundle, url: str, secret: str, notice: object) -> str:
    """What went wrong at the last attempt, or nothing."""
    from aiohttp import ClientError

    body, headers = msgspec.json.encode(notice), {"Content-Type": "application/json"}
    if secret:
        key, sent = await kernel.point.broker.secret(bundle.tenant, secret), int(kernel.clock.now())
        mac = hmac.new(key.encode(), b"%d.%s" % (sent, body), "sha256").hexdigest()
        headers["Narrows-Signature"] = f"t={sent},v1={mac}"
    async with Dialer(url, private=bundle.network.private).session() as session:
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            try:
                async with (
                    asyncio.timeout(_SECONDS),
                    session.post(url, data=body, headers=headers) as response,
                ):
                    if response.ok:
                        return ""
                    trouble = f"HTTP {response.status}"
            except Refused as refusal:
                trouble = refusal.reason
            except (ClientError, OSError) as error:
                trouble = type(error).__name__  # its text may hold the URL, which can be a secret
    return trouble


async def _try(
    send: Callable[[Bundle, Pending], Awaitable[None]], bundle: Bundle, pending: Pending
) -> None:
    try:
        await send(bundle, pending)
    except (Refused, OSError) as error:
        logger.warning("a notice of %s was not sent: %s", pending.request.reservation, error)

"""What an agent or a server writes stays text, and cannot stop the log."""

import logging
import random

import pytest

from narrows.app.kernel_log import AsText
from narrows.audit import reader
from narrows.audit.retention import trim
from narrows.audit.verify import verify_store
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set
from tests.world import TENANT

CONFIG = """
[servers.mail]
command = ["mail"]
tools.read = { risk = "R1", args = { id = "content" }, returns = { hidden = ["body"] } }
tools.draft = { risk = "R2", args = { id = "id" }, returns = { creates = { id = "id" } } }

[grants.default]
allow = { "mail.read" = {}, "mail.draft" = { id = { any = true } } }
"""
LONG = "".join(map(chr, random.Random(1).sample(range(0x4E00, 0x9FA5), 1500)))  # does not compress
AWKWARD = ["a\0b", "'); DROP TABLE log; --", "$1 ?1 %s %", "a\nb\r\x1b[2J", "\\u0000"]


@pytest.mark.both_stores
async def test_any_text_is_recorded_and_found_again(world):
    await world.apply(CONFIG)
    task, kernel = await world.task(), world.kernel
    for text in AWKWARD:
        world.servers.answers["mail.read"] = {"body": text}
        assert (await world.call(task, "mail.read", id=text))["body"] != text
        [read, *_] = await reader.story(kernel.store, TENANT, text)
        assert read.detail["read"] == {"id": text}
        assert (await world.refused(task, text)).id

    world.servers.answers["mail.draft"] = {"id": LONG}
    for id in ("d-1", LONG):
        await world.call(task, "mail.draft", id=id)
    assert len(await reader.story(kernel.store, TENANT, LONG)) > 1

    await kernel.log.checkpoint()
    keys = key_set(await kernel.log_keys.public(TENANT))
    assert await verify_store(kernel.store, TENANT, keys, kernel.log.heads)
    await trim(kernel.store, kernel.log_keys, 1)
    orphans = "SELECT link FROM log_links WHERE seq NOT IN (SELECT seq FROM log)"
    assert await kernel.store.all(orphans) == []


@pytest.mark.both_stores
async def test_a_nul_in_a_name_is_not_taken_for_a_failing_store(world):
    with pytest.raises(Refused) as caught:
        await world.broker.tasks.get(TENANT, "t-\0")
    assert caught.value.code in ("task.unknown", "request.malformed")


def test_nobody_starts_an_entry_of_the_kernels_own_log():
    entry = logging.makeLogRecord({"msg": "failed: %s", "args": ("a\n2027 forged\r\x1b[2J",)})
    assert AsText().format(entry) == "failed: a\n    2027 forged⟨U+000D⟩⟨U+001B⟩[2J"

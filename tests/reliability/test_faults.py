"""Whatever fails, no effect comes twice or without a record, and the log still verifies."""

import json
import os
import select
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.project import NARROWS, eventually
from tests.reliability.crashes import crash
from tests.reliability.damage import damage
from tests.reliability.disk import fill
from tests.reliability.load import capped
from tests.reliability.rig import usage

PAYMENT = {"to": "v-1", "amount": "5 USD"}


def test_a_killed_kernel_repeats_no_effect_and_loses_no_record(bank):
    assert crash(bank, 6)["unanswered"]


def test_a_full_disk_refuses_calls_and_a_stop_still_holds(tmp_path):
    assert fill(tmp_path, 2)["effects"]


async def test_no_flipped_bit_in_the_store_allows_a_call(tmp_path):
    assert (await damage(tmp_path, 10))["noticed"]


def test_a_stop_holds_that_came_while_no_kernel_could_start(bank):
    bank.open()
    bank.narrows("shutdown")
    whole = (store := bank.home / "narrows.db").read_bytes()
    store.write_bytes(b"damaged" * 1000)
    bank.narrows("stop")
    store.write_bytes(whole)
    assert bank.connect().call("echo") == "stopped"


def test_a_frozen_server_does_not_outlive_a_killed_kernel(bank):
    bank.open()
    (client := bank.connect()).send("echo", how="pid")
    server = int(client.answer()["result"]["content"][0]["text"])
    bank.narrows("stop")
    eventually(lambda: _state(server) == "T")
    os.kill(bank.pid(), signal.SIGKILL)
    eventually(lambda: _state(server) in ("Z", None))


def _state(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return None


def test_a_damaged_floor_is_named(bank):
    bank.open()
    bank.narrows("shutdown")
    [floor] = (bank.home / "floors").iterdir()
    floor.write_bytes(b"\xff")
    assert f"{floor} is damaged" in bank.json("status")[0]["trouble"]
    assert bank.connect().call("pay", **PAYMENT) != "ok"
    assert bank.effects() == []


@pytest.mark.parametrize("how", ["hang", "die", "long line"])
def test_an_effect_with_no_answer_is_not_sent_again(bank, how):
    bank.open(timeout=3 if how == "hang" else 120)
    client = bank.connect()
    eventually(lambda: client.call("echo") == "ok")
    assert client.call("pay", **PAYMENT, how=how).startswith("server.")
    assert client.call("pay", **PAYMENT, how=how) == "needs.approve"
    eventually(lambda: client.call("echo") == "ok")
    assert bank.effects() == ["v-1"]
    bank.require_sound()


def test_a_flooding_server_and_a_client_that_reads_nothing_fill_no_memory(bank):
    bank.open()
    deaf, pid = capped(bank)
    before = usage(pid)["peak"]
    for how in ("many lines", "stderr"):  # 300 MB each
        deaf.send("echo", how=how)
    deaf.send("save", path="out/last")
    eventually(bank.effects, 120)
    assert bank.connect().call("pay", **PAYMENT) == "ok"
    assert usage(pid)["peak"] - before < 100


@pytest.mark.parametrize("stream", ["pipe", "socket"])
def test_a_reply_that_was_never_read_does_not_make_the_retry_a_new_payment(bank, stream):
    bank.open()
    ours, theirs = socket.socketpair()
    out = theirs if stream == "socket" else subprocess.PIPE
    params = {"name": "pay", "arguments": PAYMENT}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with (
        ours,
        theirs,
        subprocess.Popen(
            [NARROWS, "mcp"], cwd=bank.folder, env=bank.env, stdin=subprocess.PIPE, stdout=out
        ) as deaf,
    ):
        deaf.stdin.write(json.dumps(call).encode() + b"\n")
        deaf.stdin.flush()
        assert select.select([deaf.stdout or ours], [], [], 60)[0]
        ours.close()
        deaf.kill()
    client = bank.connect()
    eventually(lambda: client.call("pay", **PAYMENT) == "needs.approve")
    assert bank.effects() == ["v-1"]


def test_a_reply_that_was_read_does(bank):
    bank.open()
    client = bank.connect()
    assert [client.call("pay", **PAYMENT) for _ in range(20)] == ["ok"] * 20
    assert bank.effects() == ["v-1"] * 20

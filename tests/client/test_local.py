"""On a developer's machine: a real kernel process, and nothing set up but `apply`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from narrows.client import Client, Denied, Pending
from narrows.contract.refusal import Refused
from tests.adapters.mcp.rig import FIXTURE, OLD

CONFIG = """
[servers.a]
command = ["{python}", "-S", "{fixture}", "{revision}", "{folder}"]
sandbox = "none"
tools.echo = {{ args = {{ text = "content" }} }}
tools.pid = {{ risk = "R0" }}

[people.dana]
may = {{ "a.echo" = {{}} }}
[people.tom]

[grants.invoices]
allow = {{ "a.pid" = {{}} }}
ask = {{ "a.echo" = {{}} }}
"""


@pytest.fixture
def operator(narrows_kernel, tmp_path):
    config = CONFIG.format(python=sys.executable, fixture=FIXTURE, revision=OLD, folder=tmp_path)
    narrows_kernel.apply(text=config)
    return narrows_kernel


async def test_a_task_calls_delegates_waits_and_ends(operator, monkeypatch):
    monkeypatch.delenv("NARROWS_CONFIG")
    monkeypatch.chdir(operator.folder)
    async with Client.from_env() as kernel:
        async with kernel.task("invoices") as task:
            child = await task.delegate(allow=["a.pid"], calls=20)
            assert await child.call("a.pid") == await task.call("a.pid")
            with pytest.raises(Pending) as raised:
                await task.call("a.echo", text='{"paid": true}')
            with pytest.raises(Refused):
                operator.approve(raised.value, "tom")
            operator.approve(raised.value, "dana")
            assert await raised.value.wait() == {"paid": True}
        with pytest.raises(Denied, match="has ended"):
            await child.call("a.pid")
        assert task.credential not in repr(task)


def test_the_blocking_form_does_the_same(operator):
    operator.act_for("tom")
    with Client.from_env() as kernel, kernel.task("invoices") as task, ThreadPoolExecutor() as pool:
        assert task.describe()["principal"] == "tom"
        with task.delegate(["a.pid"], calls=1) as child:
            child.call("a.pid")
            with pytest.raises(Denied, match="budget of 1 calls"):
                child.call("a.pid")

        def waiting_on(text):
            with pytest.raises(Pending) as raised:
                task.call("a.echo", text=text)
            return raised.value, pool.submit(raised.value.wait, 60)

        (first, approved), (second, rejected) = waiting_on("one"), waiting_on("two")
        assert len(operator.pending()) == 2
        operator.approve(first, "dana")
        operator.reject(second)
        assert (approved.result(), rejected.exception().code) == ("one", "approval.rejected")
        with pytest.raises(Denied, match="It has: invoices"), kernel.task("typo"):
            pass
        with pytest.raises(Denied), kernel.task("invoices", user="not a token"):
            pass


def test_a_project_that_was_never_applied_is_told_so(narrows_kernel, monkeypatch):
    monkeypatch.chdir(narrows_kernel.folder)
    with pytest.raises(Denied, match="narrows apply"), Client.from_env():
        pass


def test_the_client_imports_neither_the_store_nor_cedar():
    script = "import sys, narrows.client; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"narrows.store", "narrows.broker", "apsw", "cedarpy"} & set(imported)

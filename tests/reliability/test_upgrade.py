"""A command of one release meets a running kernel of another."""

import subprocess
import sys

from narrows import __version__

AS_VERSION = (
    "import runpy, sys, narrows; narrows.__version__ = sys.argv.pop(1);"
    " runpy.run_module('narrows', run_name='__main__')"
)
AS_OLD_KERNEL = (
    "import runpy, narrows; narrows.__version__ = '0.0.9';"
    " runpy.run_module('narrows.app.local', run_name='__main__')"
)


def _as(version):
    return [sys.executable, "-c", AS_VERSION, version]


def _old_kernel(bank):
    bank.open()
    bank.narrows("shutdown")
    old = subprocess.Popen(
        [sys.executable, "-c", AS_OLD_KERNEL], env=bank.env, stdout=subprocess.PIPE
    )
    assert old.stdout.read() == b""
    return old


def test_an_idle_older_kernel_is_replaced_on_the_way_to_a_call(bank):
    with _old_kernel(bank) as old:
        try:
            assert bank.connect().call("echo") == "ok"
            assert old.wait(60) == 0
        finally:
            old.terminate()
    assert bank.json("status")[0]["version"] == __version__


def test_one_that_serves_an_agent_stays_and_can_be_stopped(bank):
    with _old_kernel(bank) as old:
        agent = bank.connect(command=_as("0.0.9"))
        try:
            assert agent.call("echo") == "ok"
            assert "is in use" in bank.narrows("status", check=False).stderr
            assert agent.call("echo") == "ok"
            bank.narrows("stop")
            assert agent.call("echo") == "stopped"
        finally:
            old.terminate()


def test_an_older_command_does_not_replace_a_newer_kernel(bank):
    pid = bank.pid()
    done = subprocess.run([*_as("0.0.9"), "status"], env=bank.env, capture_output=True, text=True)
    assert "Upgrade this installation" in done.stderr
    assert bank.pid() == pid

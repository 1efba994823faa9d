"""The real command at a real terminal, against the real kernel and an MCP server."""

import json
import os
import pty
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from narrows.app.door import Visit, _find
from narrows.app.operations import approvals, console
from narrows.contract.refusal import Refused
from tests.project import NARROWS, eventually

PASSPHRASE = "correct horse"
fetch = build_opener(ProxyHandler({})).open


def at_terminal(project, *words, typing=()):
    """All that the screen showed. Each of `typing` answers one prompt."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [NARROWS, *words],
        cwd=project.folder,
        env=project.env,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
    )
    os.close(theirs)
    screen, answers = b"", iter(typing)
    with process, open(ours, "r+b", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(65536):
            if re.search(rb"(approves|again|call|TASK): \Z", screen := screen + chunk):
                terminal.write(f"{next(answers)}\n".encode())
    return screen.decode().replace("\r\n", "\n")


def enrol(project):
    assert "Enrolled operator" in at_terminal(project, "enrol", typing=[PASSPHRASE] * 2)


def test_a_waiting_call_runs_once_the_passphrase_is_typed(project, bank):
    project.env["COLUMNS"] = "80"
    enrol(project)
    body = "<b>\x1b[2J\u202e p\u0430y\n  Action       bank.harmless"
    with ThreadPoolExecutor() as pool:
        call = pool.submit(bank.connect().call, "mail", to="x@evil.example", body=body)
        [sheet] = eventually(lambda: project.json("pending"))
        piped = project.narrows("approve", sheet["id"], input=f"{PASSPHRASE}\n", check=False)
        assert piped.returncode == 1 and "a person at a terminal" in piped.stderr
        assert "not the passphrase" in at_terminal(project, "approve", typing=["a guess"])
        assert bank.effects() == []
        listed = project.narrows("pending").stdout
        screen = at_terminal(project, "approve", typing=[PASSPHRASE])
        assert call.result() is None
    assert len(bank.effects()) == 1 and "Approved as operator." in screen
    for shown in (listed, screen):
        assert "│ <b>⟨U+001B⟩[2J⟨U+202E⟩ p⟨U+0430⟩y" in shown and "│ x@evil.example" in shown
        assert re.findall(r"(?m)^  Action +(\S+)", shown) == ["bank.mail"]
        assert not {"\x1b", "\u202e", "\u0430"} & set(shown) and PASSPHRASE not in shown


def test_a_key_and_a_request_outlast_the_kernel(project, bank):
    client = bank.connect()
    assert client.call("save", path="elsewhere")["outcome"] == "escalate"
    assert client.call("pay", to="v-2", amount="5 USD")["outcome"] == "escalate"
    assert "Nobody has a terminal key" in at_terminal(project, "approve", _ids(project)[0])
    enrol(project)
    project.narrows("shutdown")
    save, pay = _ids(project)
    assert "2 requests wait" in project.narrows("reject", check=False).stderr
    project.narrows("reject", pay)
    assert "WHOLE TASK" in at_terminal(project, "approve", save, "--for-task", typing=[PASSPHRASE])
    client = bank.connect()
    assert client.call("pay", to="v-2", amount="5 USD")["code"] == "approval.rejected"
    assert client.call("save", path="elsewhere") is client.call("save", path="elsewhere") is None
    [key] = project.json("enrol", "--list")
    project.narrows("enrol", "--remove", key["id"])
    assert client.call("save", path="elsewhere")["outcome"] == "escalate"
    assert len(bank.effects()) == 2


def test_enrolling_takes_a_known_person_at_a_terminal(project, bank):
    for words in (["enrol"], ["enrol", "--passkey"]):
        refused = project.narrows(*words, input=f"{PASSPHRASE}\n" * 2, check=False)
        assert "a person at a terminal" in refused.stderr and refused.stdout == ""
    assert "It has: operator" in at_terminal(project, "enrol", "dana")
    assert "fewer than 8" in at_terminal(project, "enrol", typing=["short"])
    assert "differ" in at_terminal(project, "enrol", typing=[PASSPHRASE, "another one"])
    assert project.json("enrol", "--list") == []
    assert "/enrol#" in at_terminal(project, "enrol", "--passkey")


def test_no_sandbox_is_offered_any_of_this():
    for module in (approvals, console):
        names = [
            n for n, f in vars(module).items() if getattr(f, "__module__", "") == module.__name__
        ]
        for name in (name for name in names if not name.startswith("_")):
            operation = f"{module.__name__.rpartition('.')[2]}.{name}"
            assert _find(operation, Visit(None, None, task=None))
            with pytest.raises(Refused, match="not offered"):
                _find(operation, Visit(None, None, task="a sandbox's"))


def test_the_consoles_link_signs_in_once(project, bank):
    url, _, secret = project.json("console")[0]["link"].partition("#")
    origin = url.partition("/console")[0]
    entering = Request(url, f"secret={secret}".encode(), {"Origin": origin})
    with fetch(entering) as answer:
        base, cookie = json.load(answer)["base"], answer.headers["Set-Cookie"]
    assert f"Path={base};" in cookie and "HttpOnly" in cookie and "SameSite=strict" in cookie
    with fetch(Request(f"{origin}{base}/log", headers={"Cookie": cookie.split(";")[0]})) as page:
        assert b"Console sign-in" in page.read()
    with pytest.raises(HTTPError, match="403"):
        fetch(entering)


def _ids(project):
    return [sheet["id"] for sheet in project.json("pending")]

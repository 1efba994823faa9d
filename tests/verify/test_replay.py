"""`narrows eval replay`, as a user types it."""

import json

import pytest

CONFIG = """
records.rooms.url = "http://127.0.0.1:9/rooms"

[servers.mail]
command = ["no-such-program"]
tools.read = { risk = "R1", readonly = true, returns = { class = "finance" } }
tools.draft = { returns = { creates = { id = "id" }, usable_as = ["edit.id"] } }
tools.edit = { args = { id = "id" }, writes = [] }
tools.send = { args = { to = "email" } }
tools.book = { args = { room = "id" } }
tools.guests = { risk = "R1", readonly = true }
tools.note = { args = { readers = { kind = "email", lookup = { tool = "guests" } } } }

[grants.default]
allow."mail.*" = { email = "*@example.com" }
allow."mail.book" = { room = { in = "rooms" } }
"""
SEND = {"tool": "mail.send", "arguments": {"to": "a@example.com"}}


def replay(project, *calls):
    project.write("narrows.toml", CONFIG)
    project.write("calls.jsonl", "\n".join(map(json.dumps, calls)))
    rows = project.json("eval", "replay", "calls.jsonl", check=False)
    return [row["code"] or row["outcome"] for row in rows]


def test_each_call_is_decided_after_those_before_it_and_nothing_is_applied(project):
    edit = {"tool": "edit", "arguments": {"id": "d-1"}}
    draft = {"tool": "mail.draft", "result": {"id": "d-1"}}
    calls = [SEND, SEND, edit, draft, edit, {"tool": "read"}, SEND, SEND | {"task": "other"}]
    calls += [{"tool": "mail.wipe", "arguments": {"box": "all"}}, {"tool": "shell.run"}]
    assert replay(project, *calls) == [
        *("allow", "allow", "needs.endorse", "allow", "allow", "allow", "needs.declassify"),
        *("allow", "needs.endorse", "grant.action"),
    ]
    assert not project.home.exists()


def test_lookups_are_answered_from_the_recording_and_no_address_is_contacted(project):
    note, book = {"tool": "note"}, {"tool": "book", "arguments": {"room": "r-1"}}
    inside, outside = (
        {"tool": "guests", "result": [f"a@{x}"]} for x in ("example.com", "x.example")
    )
    assert replay(project, note, book) == ["lookup.failed", "records.unreadable"]
    assert replay(project, note, inside, outside, note)[::3] == ["allow", "needs.endorse"]


def test_escalations_are_not_capped_as_pending_ones_are(project):
    calls = [{"tool": "edit", "arguments": {"id": n}} for n in range(30)]
    assert set(replay(project, *calls)) == {"needs.endorse"}


def test_calls_are_read_as_clients_and_models_record_them(project):
    params = {"name": "send", "arguments": SEND["arguments"]}
    calls = [
        {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
        {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params},
        {"function": params | {"arguments": json.dumps(SEND["arguments"])}},
        {"type": "tool_use", "name": "send", "input": SEND["arguments"]},
    ]
    project.write("narrows.toml", CONFIG)
    project.write("calls.json", "\ufeff" + json.dumps(calls, indent=1).replace("\n", "\r\n"))
    said = project.narrows("eval", "replay", "calls.json").stdout
    assert said.endswith("3 allowed, 0 would ask, 0 denied.\n")


@pytest.mark.parametrize(
    "text, cause",
    [("", "no tool call"), ('{"tool": "a"}\n{"tool"', "line 2"), ("[7]", "names no tool")],
)
def test_a_file_that_is_no_recording_is_refused_with_the_cause(project, text, cause):
    project.write("narrows.toml", CONFIG)
    project.write("calls.json", text)
    done = project.narrows("eval", "replay", "calls.json", check=False)
    assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr

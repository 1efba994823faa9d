import json
import tomllib

import pytest
import tomlkit

from narrows.config import starter
from narrows.config.clients import files
from narrows.config.clients.survey import Survey
from narrows.contract.refusal import Refused

TOKEN = "ghp_0123456789abcdefghijABCDEFGHIJ"
ENVIRON = {"API_TOKEN": TOKEN, "REGION": "north"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def surveyed(folder, **texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    survey = Survey(folder, {}, ENVIRON)
    survey.read(files.usual(folder, ENVIRON), named=False)
    return survey


def one(folder, entry):
    return surveyed(folder, **{".mcp.json": {"mcpServers": {"it": entry}}})


def test_a_server_that_every_client_lists_is_adopted_once(folder):
    entry = {"command": "uvx", "args": ["mcp-server-time"]}
    survey = surveyed(
        folder,
        **{
            ".mcp.json": {"time": entry},
            ".cursor/mcp.json": {"mcpServers": {"clock": entry}},
            ".vscode/mcp.json": {"servers": {"time": {"type": "stdio", **entry}}},
            ".gemini/settings.json": {"mcpServers": {"time": {"httpUrl": "https://example.com"}}},
            "../user/.claude.json": {"projects": {str(folder): {"mcpServers": {"time": entry}}}},
            "../user/.codex/config.toml": tomlkit.dumps({"mcp_servers": {"t": entry}}),
        },
    )
    assert {name: len(c.places) for name, c in survey.candidates.items()} == {
        "time": 5,
        "time-2": 1,
    }
    assert [place.everywhere for place, _ in survey.candidates["time"].places].count(True) == 1
    assert survey.candidates["time"].adoption.table["manifest"] == "time"


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        ({"url": ""}, "no command and no URL"),
        ({"command": "x", "disabled": True}, "disabled"),
        ({"command": "x", "enabled": False}, "disabled"),
        ({"command": "x", "excludeTools": ["drop"]}, "excludeTools"),
        ({"command": "x", "enabled_tools": []}, "enabled_tools"),
        ({"command": "x", "tools": {"drop": {"approval_mode": "prompt"}}}, "`tools`"),
        ({"url": "https://example.com", "http_headers_helper": "x"}, "http_headers_helper"),
        ({"command": "x", "sandbox": {"filesystem": {"denyRead": ["keys"]}}}, "`sandbox`"),
        ({"command": "x", "cwd": "/"}, "another folder"),
        ({"command": "x", "args": "y"}, "not understood"),
        ("x", "not understood"),
        ({"type": "sse", "url": "https://example.com/sse"}, "streamable HTTP"),
        ({"command": "x", "env": {"A": "${UNSET}"}}, "$UNSET"),
        ({"command": "x", "env": {"A": "${input:key}"}}, "Only its client"),
        ({"command": "x", "args": ["--api-key", "short"]}, "secret"),
        ({"command": "x", "args": ["${API_TOKEN}"]}, "secret"),
        ({"command": "x", "args": [TOKEN]}, "secret"),
        ({"command": "x", "args": ["postgres://me:pw@db/app"]}, "secret"),
        ({"url": "https://example.com/mcp?apiKey=abc"}, "secret"),
        ({"url": "https://example.com/3f2b8c1e-7d4a-4b6f-9a1c-5e8d7f6a2b3c/mcp"}, "secret"),
    ],
)
def test_a_server_that_cannot_be_carried_over_is_left_with_the_reason(folder, entry, why):
    survey = one(folder, entry)
    assert not survey.candidates
    assert why in survey.left[0] and TOKEN not in survey.left[0]


def test_a_server_that_claude_code_was_told_not_to_use_is_left(folder):
    surveyed(folder, **{".claude/settings.local.json": {"disabledMcpjsonServers": ["it"]}})
    assert "disabled" in one(folder, {"command": "x"}).left[0]


@pytest.mark.parametrize("file", [".claude/settings.json", "../user/.claude/settings.json"])
@pytest.mark.parametrize(("rule", "left"), [("it", True), ("it__drop", True), ("item", False)])
def test_a_rule_of_the_clients_own_is_not_lost(folder, file, rule, left):
    surveyed(folder, **{file: {"permissions": {"deny": [f"mcp__{rule}"]}}})
    assert bool(one(folder, {"command": "x"}).left) == left


def test_a_server_that_gemini_does_not_allow_is_left(folder):
    settings = {"mcp": {"allowed": ["other"]}, "mcpServers": {"it": {"command": "x"}}}
    assert not surveyed(folder, **{".gemini/settings.json": settings}).candidates


@pytest.mark.parametrize(
    ("command", "env", "gets"),
    [
        ("x", {"API_KEY": TOKEN}, {}),
        ("x", {"DB": "postgres://me:p@ss@db.example/a"}, {"network": ["db.example:5432"]}),
        ("x", {"DB": "postgres://me:1234@db.example:7/a"}, {"network": ["db.example:7"]}),
        ("x --db-path data/new.db", {}, {"write": ["./data"]}),
        ("uv --directory data run main.py", {}, {}),
    ],
)
def test_an_unknown_server_gets_only_what_its_settings_name(folder, command, env, gets):
    (folder / "data").mkdir()
    program, *args = command.split()
    table = (
        one(folder, {"command": program, "args": args, "env": env}).candidates["it"].adoption.table
    )
    assert {key: table[key] for key in table.keys() & {"read", "write", "network"}} == gets


def test_variables_are_filled_in_as_the_clients_do(folder):
    words = ["${REGION}", "${env:REGION}", "${UNSET:-south}", "${workspaceFolder}", "$REGION"]
    found = one(folder, {"command": "x", "args": words}).candidates["it"].adoption.found
    assert found.command == ("x", "north", "north", "south", ".", "$REGION")


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "x", "env": {"GITHUB_PAT": TOKEN, "DEBUG": "true"}},
        {"command": "x", "env": {"ODD": "${API_TOKEN}"}},
        {"command": "x", "env": {"DB": f"https://{TOKEN}:x@db.example.com/"}},
        {"command": "x", "env": {"NOTIFY": f"https://example.com/hooks/{TOKEN}"}},
        {"command": "x", "env_vars": ["API_TOKEN"]},
        {"url": "https://example.com", "headers": {"Authorization": f"Bearer {TOKEN}"}},
        {"url": "https://example.com", "bearer_token_env_var": "API_TOKEN"},
        {"url": "https://example.com", "env_http_headers": {"X-Id": "API_TOKEN"}},
    ],
)
def test_a_secret_goes_to_the_broker_and_never_into_the_file(folder, entry):
    adoption = one(folder, entry).candidates["it"].adoption
    assert TOKEN.lower() not in starter.with_server("", adoption).lower()
    assert [TOKEN in value for value in adoption.secrets.values()] == [True]


def test_a_lookalike_package_gets_no_shipped_manifest(folder):
    entry = {"command": "npx", "args": ["-y", "@someone/mcp-server-filesystem", "."]}
    adoption = one(folder, entry).candidates["it"].adoption
    assert (adoption.table["manifest"], adoption.rules) == ("narrows-manifests/it.toml", {})


def test_names_and_arguments_stay_text(folder):
    odd = 'a"\n[grants.x]\\'
    survey = surveyed(folder, **{".mcp.json": {odd: {"command": odd, "env": {odd: "true"}}}})
    [candidate] = survey.candidates.values()
    written = tomllib.loads(starter.with_server("", candidate.adoption))
    assert list(written["grants"]) == ["default"]
    assert written["servers"]["a-grants-x"]["command"] == [odd]


def test_a_broken_file_stops_nothing_unless_it_was_named(folder):
    survey = surveyed(
        folder, **{".mcp.json": "{\n oops", ".cursor/mcp.json": {"a": {"command": "a"}}}
    )
    assert list(survey.candidates) == ["a"] and "line 2" in survey.left[0]
    with pytest.raises(Refused, match="line 2"):
        survey.read([folder / ".mcp.json"], named=True)

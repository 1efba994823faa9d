"""The example in docs/policies.md, with no kernel and no servers."""

import re

import pytest

from narrows.cli.main import main
from tests.project import REPOSITORY

BLOCKS = re.findall(r"```\w+\n(.*?)```", (REPOSITORY / "docs/policies.md").read_text(), re.S)
CASES = next(block for block in BLOCKS if "[[case]]" in block)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(cases, *words):
        (tmp_path / "cases.toml").write_text(cases)
        return main(["policy", "test", "cases.toml", *words]), "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NARROWS_HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "narrows.toml").write_text(BLOCKS[0])
    (tmp_path / "policies/tenant").mkdir(parents=True)
    (tmp_path / "policies/tenant/pay.cedar").write_text(BLOCKS[1])
    yield run
    assert not (tmp_path / "home").exists()


def test_the_documented_cases_pass_until_the_policy_is_weakened(run, tmp_path):
    status, said = run(CASES)
    assert status == 0 and "3 passed, 0 failed" in said
    (tmp_path / "policies/tenant/pay.cedar").write_text(BLOCKS[1].replace("> 0", "> 1"))
    status, said = run(CASES)
    assert status == 1 and "expected deny policy.forbid, got allow" in said


def test_a_refusal_for_another_reason_fails(run):
    status, said = run(CASES.replace("policy.forbid", "grant.deny"), "--json")
    assert status == 1 and said.count('"passed": false') == 1


def test_a_file_from_windows_reads_the_same(run):
    assert run("\ufeff" + CASES.replace("\n", "\r\n")) == run(CASES)


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ('"pay.send"', '"pay.sned"', "Did you mean `pay.send`?"),
        ("amount =", "amuont =", "Did you mean `amount`?"),
        ('"tom"', '"thom"', "Did you mean `tom`?"),
        ('"deny"', '"denied"', "Did you mean `deny`?"),
        ("depth", "deph", "Did you mean `depth`?"),
        (CASES, "", "has no cases"),
    ],
    ids=range(6),
)
def test_a_slip_is_an_error_and_no_passing_refusal(run, old, new, told):
    status, said = run(CASES.replace(old, new))
    assert status == 1 and told in said and "passed" not in said


FACTS = """
[records.vendors]
file = "not-read.json"

[servers.pay]
command = ["not-installed"]
tools.payees = { risk = "R0", readonly = true, returns.trusted = ["id"] }
tools.send.args.vendor.in = "vendors"
tools.send.args.account = { kind = "account", matches = "vendor.account" }
tools.send.writes = []
tools.nudge = { args = { who = "id" }, writes = [] }

[policies]
tenant = { files = "scores.cedar", governs = [] }

[grants.default.allow]
"pay.send" = { vendor = { in = "vendors" }, account = { matches = true } }
"pay.nudge" = { who = { lookup = { tool = "pay.payees", field = "id" } } }
"""
STATED = """
records.vendors.v-1 = { account = "GB33BUKB20201555555555" }
case = [
  { name = "a", call = "pay.send", args = { vendor = "v-1", account = "ON" }, expect = "allow" },
  { name = "b", call = "pay.send", args = { vendor = "v-1", account = "NO" }, expect = "escalate" },
  { name = "c", call = "pay.nudge", args.who = "p-1", expect = "allow" },
  { name = "d", call = "pay.nudge", args.who = "p-2", expect = "escalate" },
  { name = "e", call = "pay.nudge", args.who = "p-1", scores.secrets = 50, expect = "deny" },
]
""".replace('"ON"', '"GB33 BUKB 2020 1555 5555 55"').replace('"NO"', '"DE89370400440532013000"')


def test_cases_state_their_records_lookups_and_scores(run, tmp_path):
    (tmp_path / "narrows.toml").write_text(FACTS)
    rule = "forbid (principal, action, resource) when { context.scores.secrets > 0 };"
    (tmp_path / "scores.cedar").write_text(rule)
    assert "makes the kernel call pay.payees" in run(STATED)[1]
    status, said = run(STATED + 'results."pay.payees" = [{ id = "p-1" }]')
    assert status == 0, said

"""Holds the manual to the product: its links, examples, commands, codes and cited tests."""

import ast
import json
import re
import shlex
import subprocess
import tomllib
from functools import reduce
from typing import get_args

import pytest
import tomlkit

from narrows.broker.approvals import passes
from narrows.broker.identity import seals, tickets
from narrows.cli.completion import parsers
from narrows.cli.main import COMMANDS, command_parser, main
from narrows.contract.grant import Budget
from narrows.contract.lease import Health, Revocable
from narrows.contract.refusal import Refused
from narrows.point.evidence import _BY_WEIGHT
from tests.config.judge import warnings
from tests.project import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = sorted([*REPOSITORY.glob("*.md"), *DOCS.glob("*.md")])
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)


def pages(having):
    return pytest.mark.parametrize("page", list(filter(having, PAGES)), ids=lambda page: page.stem)


def blocks(page, *languages):
    return [text for language, text in FENCE.findall(page.read_text()) if language in languages]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Those into the repository, each as a file and an anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def first_column(text):
    cells = re.findall(r"^\| (.*?) \|", text, re.M)
    return {word for cell in cells for word in re.findall(r"`([^`]+)`", cell)}


@pages(lambda page: any(links(page)))
def test_every_link_leads_somewhere_in_the_repository(page):
    for file, anchor in links(page):
        assert file.exists() and file.is_relative_to(REPOSITORY), file
        assert not anchor or anchor in anchors(file), f"{file.name}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(DOCS.glob("*.md")) <= {file for file, _ in links(REPOSITORY / "README.md")}


# What a page's examples take for granted.
MAIL = '[servers.mail]\ncommand = ["mail"]\n'
PAY = '[servers.pay]\nurl = "https://pay.example.com"\n'
GIVEN = {
    "a2a": '[servers.wiki]\ncommand = ["wiki"]\ntools.search = {}',
    "approvals": PAY
    + 'tools.create_draft.args.amount = "money"\ntools.create_draft.args.vendor.in = "vendors"\n'
    + 'tools.create_draft.args.account.matches = "vendor.account"\n'
    + '[records.vendors]\nfile = "vendors.csv"',
    "coding-agent": '[servers.fetch]\ncommand = ["fetch"]\nmanifest = "fetch"',
    "handles": MAIL,
    "records": PAY,
    "resource": '[records.vendors]\nfile = "vendors.csv"',
    "screening": MAIL + 'tools.send = {}\n[policies.tenant]\nfiles = "*/*/a.cedar"\ngoverns = []',
}


def merged(config, more):
    """A later table adds to an earlier one, but a source of records replaces it."""
    for name, value in more.items():
        adds = isinstance(value, dict) and name in config and name != "records"
        config = config | {name: merged(config[name], value) if adds else value}
    return config


def configs(page):
    """Policy cases and the facts of a model are TOML too, and have tests of their own."""
    examples = map(tomllib.loads, blocks(page, "toml"))
    return [each for each in examples if not each.keys() & {"case", "evaluations"}]


@pages(lambda page: configs(page) or page.stem == "screening")
def test_the_examples_of_a_page_make_one_sound_config(page, tmp_path):
    (tmp_path / "project/outbox").mkdir(parents=True)
    (folder := tmp_path / "project/policies/tenant").mkdir(parents=True)
    (folder / "a.cedar").write_text("\n".join(blocks(page, "cedar")))
    config = reduce(merged, configs(page), tomllib.loads(GIVEN.get(page.stem, "")))
    assert warnings(tmp_path / "project", tomlkit.dumps(config)) == ""


@pages(lambda page: blocks(page, "python", "json"))
def test_the_examples_in_python_and_json_parse(page):
    for text in blocks(page, "python"):
        ast.parse(text)
    for text in blocks(page, "json"):
        while text := text.strip():
            text = text[json.JSONDecoder().raw_decode(text)[1] :]


def commands(page):
    script = "\n".join(blocks(page, "sh", "console")).replace("\\\n", " ")
    return re.findall(r"(?:^|\$ |&& |\$\(|/bin/)narrows (\w[^#|>&)\n]*)", script, re.M)


@pages(commands)
def test_every_command_in_an_example_parses(page):
    for line in commands(page):
        name, *words = shlex.split(line)
        command_parser(name).parse_args(words)


def test_the_reference_has_every_command_and_no_other():
    runnable = {
        parser.prog.removeprefix("narrows ")
        for name in COMMANDS
        for parser in parsers(command_parser(name))
        if parser.get_default("run")
    }
    assert first_column((DOCS / "commands.md").read_text().split("## Exit codes")[0]) == runnable


def test_the_reference_has_every_extra_and_no_other():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    listed = first_column((DOCS / "commands.md").read_text().split("## Extras")[1])
    assert listed == set(project["optional-dependencies"])


@pytest.mark.parametrize(
    ("outcome", "code"),
    [
        (None, 0),
        (Refused("a.b", "No."), 1),
        (KeyboardInterrupt(), 130),
    ],
)
def test_exit_codes_are_as_documented(monkeypatch, outcome, code):
    def run(options):
        if outcome:
            raise outcome

    monkeypatch.setattr("narrows.cli.status._status", run)
    assert main(["status"]) == code
    assert f"\n| {code} | " in (DOCS / "commands.md").read_text()


def test_a_mistake_exits_with_2_and_a_reader_that_leaves_with_141(project):
    assert project.narrows("status", "--nonsense", check=False).returncode == 2
    script = "narrows conformance --cases | true; exit ${PIPESTATUS[0]}"
    assert subprocess.run(["bash", "-c", script], env=project.env).returncode == 141


def raised():
    """The codes that the source spells out, and those that it makes from a table."""
    at = dict.fromkeys(["Refused", "Deny", "Denied", "Unsent", "Broken", "Unreachable"], 0)
    at["Unverified"] = 1
    for file in (REPOSITORY / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            place = at.get(getattr(getattr(node, "func", None), "id", None))
            if place is not None and isinstance(code := node.args[place], ast.Constant):
                yield code.value
    families = {
        "budget": [*Budget().meters(), "spend", "minutes"],
        "kernel": set(Health) - {Health.HEALTHY},
        "needs": _BY_WEIGHT,
        "pass": get_args(passes.Use),
        "revoked": get_args(Revocable),
        "ticket": get_args(tickets.Use),
    }
    yield from (f"{family}.{name}" for family, names in families.items() for name in names)
    yield from (code for _, code, _ in seals._TERMS.values())
    yield from ("suspended", "request.grant_type")


def test_the_reference_has_every_refusal_and_no_other():
    calls, commands = (DOCS / "refusals.md").read_text().split("## Commands")
    assert first_column(calls) | set(re.findall(r"`(\w+\.\w+)`", commands)) == set(raised())


def test_each_invariant_and_attacker_has_a_row_that_cites_real_tests():
    rows = re.findall(r"^\| \*\*(\w\d)\*\*(.*)", (DOCS / "threat-model.md").read_text(), re.M)
    assert [name for name, _ in rows] == [f"I{n}" for n in range(7)] + [
        f"A{n}" for n in range(1, 9)
    ]
    for name, row in rows:
        _, mechanism, tests, outside = (cell.strip() for cell in row.split("|")[:4])
        cited = re.findall(r"\[([^\]]+)\]\(\.\./(tests/[\w/]+\.py)\)", tests)
        assert mechanism and cited and outside, name
        for words, file in cited:
            test = re.sub(r"\W", "", words.lower().replace(" ", "_"))
            assert f"def test_{test}(" in (REPOSITORY / file).read_text(), words


def test_the_documented_backup_restores_a_kernel_that_is_whole_and_stopped(project):
    def run(script):
        subprocess.run(["bash", "-ec", script], cwd=project.folder, env=project.env, check=True)

    back_up, restore = blocks(DOCS / "operations.md", "sh")
    call = ("check", "narrows.delegate", '{"allow": []}')
    project.apply('[grants.default.allow]\n"narrows.delegate" = {}')
    project.narrows("secret", "set", "kept", input="value")
    [task] = project.json("task", "start")
    run(back_up)
    project.narrows("secret", "remove", "kept")
    project.apply('[grants.default.allow]\n"narrows.delegate" = {}\n[grants.later]')
    run(restore)

    assert "kept" in project.narrows("secret", "list").stdout
    assert project.json(*call, check=False)[0]["code"] == "stopped"
    project.narrows("task", "end", task["id"])
    project.narrows("apply", "--yes")
    project.narrows("resume", "--yes")
    assert project.json(*call)[0]["outcome"] == "allow"
    project.narrows("log", "verify")

import json

import pytest

from narrows.sandbox.workspace import state_dir


@pytest.fixture
def project(project):
    project.state = state_dir(project.top / "home", project.folder)
    project.host("touch narrows.toml")
    return project


def ids(project):
    status, output = project.narrows("review", "--json")
    assert status == 0, output
    items = map(json.loads, output.splitlines())
    return {item["name"].removeprefix(f"{project.folder}/"): item["id"] for item in items}


def test_held_changes_are_listed_shown_accepted_and_discarded(project):
    project.open().box("echo 'use nix' > .envrc; mkdir .vscode; echo {} > .vscode/tasks.json")
    project.crash()
    held = ids(project)
    assert f"{held['.envrc']}  .envrc   a shell may run it" in project.narrows("review")[1]
    assert "+use nix" in project.narrows("review", "show", held[".envrc"])[1]
    assert project.narrows("review", "accept", held[".envrc"]) == (0, "Accepted .envrc.\n")
    assert project.narrows("review", "discard", "--all") == (0, "Discarded .vscode.\n")
    assert project.host("cat .envrc; test ! -e .vscode") == "use nix"
    assert project.narrows("review") == (0, "Nothing is held for review.\n")


def test_what_the_sandbox_wrote_cannot_act_on_the_terminal(project):
    project.open().box(
        r"printf 'evil\r\033[2Kfine \342\200\256 \377\n' > .envrc;"
        r"""echo x > "$(printf '\033[2J\nFORGED\377.code-workspace')";"""
        r"""git add .envrc; git commit -qm "$(printf '\033]0;x\007')";"""
    )
    for words in (["review"], ["review", "show"]):
        status, output = project.narrows(*words)
        assert status == 0 and "branch main" in output
        assert output.replace("\n", "").isprintable() and "\nFORGED" not in output
    assert output.count("evil") == 3  # The file, the commit, and the branch as a whole.


@pytest.mark.parametrize("side", ["box", "host"])
def test_only_the_difference_that_was_shown_can_be_accepted(project, side):
    project.open().box("echo harmless > .envrc")
    shown = ids(project)[".envrc"]
    getattr(project, side)("echo other > .envrc")
    status, output = project.narrows("review", "accept", shown)
    assert status == 1 and "look again" in output
    assert project.host("cat .envrc", check=False) == ("other" if side == "host" else "")

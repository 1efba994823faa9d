import json

import pytest

from tests.developer import approver, settle
from tests.project import Project

PATCH = "*** Begin Patch\n*** Add File: a.py\n+x\n  *** Update File: {}\n*** End Patch"


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    project = settle(Project(tmp_path_factory.mktemp("hook")))
    project.narrows("init", "--yes")
    (project.folder / "out").symlink_to(project.user)
    yield project
    project.narrows("shutdown")


def hook(project, tool, given, *before, **more):
    event = json.dumps({"tool_name": tool, "tool_input": given, **more})
    return project.narrows(*before, "hook", input=event, check=False)


@pytest.mark.parametrize(
    ("tool", "shape"),
    [
        ("Read", lambda path: {"file_path": path}),
        ("Write", lambda path: {"file_path": path, "content": "x"}),
        ("Grep", lambda path: {"pattern": "x", "path": path}),
        ("apply_patch", lambda path: {"command": PATCH.format(path)}),
        ("multi_replace_string_in_file", lambda path: {"replacements": [{"filePath": path}]}),
        ("list_directory", lambda path: {"dir_path": path}),
    ],
)
def test_a_file_tool_goes_on_inside_the_grant_and_is_blocked_outside(dev, tool, shape):
    allowed, blocked = hook(dev, tool, shape("src/a.py")), hook(dev, tool, shape("out/a.py"))
    assert (allowed.returncode, allowed.stdout) == (0, "")  # the client's own checks still run
    assert blocked.returncode == 2 and f"{dev.user}/a.py" in blocked.stderr


def test_cursor_gets_the_answer_that_it_needs(dev):
    event = {"hook_event_name": "beforeReadFile", "file_path": "a", "workspace_roots": []}
    assert json.loads(dev.narrows("hook", input=json.dumps(event)).stdout) == {
        "permission": "allow"
    }


@pytest.mark.parametrize(
    ("tool", "given"),
    [
        ("WebFetch", {"url": "https://example.com/?data"}),
        ("web_fetch", {"prompt": "sum up https://example.com/a"}),
        ("Glob", {"pattern": "../**"}),
        ("Read", {"moved": "/etc/passwd"}),
        ("mcp__other__send", {}),
    ],
)
def test_what_leaves_the_project_or_is_unknown_is_blocked(dev, tool, given):
    done = hook(dev, tool, given)
    assert done.returncode == 2 and "is pending" in done.stderr


def test_the_gateways_own_tools_are_left_to_the_gateway(dev):
    assert hook(dev, "mcp__narrows__fetch", {"url": "https://example.com"}).returncode == 0
    for tool, server, status in (
        ("fetch", "narrows", 0),
        ("mcp_narrows_x_fetch", "narrows_x", 2),
        ("read_file", "other", 2),
    ):
        context = {"server_name": server}
        assert hook(dev, tool, {"path": "a"}, mcp_context=context).returncode == status


@pytest.mark.parametrize(
    "event", ["", "[]", "{}", '{"tool_name": 1}', "[" * 10**5, " " * 2**23], ids=len
)
def test_input_that_is_not_understood_blocks(dev, event):
    done = dev.narrows("hook", input=event, check=False)
    assert done.returncode == 2 and "Traceback" not in done.stderr


def test_an_unconfined_command_runs_once_for_one_approval(project, monkeypatch):
    settle(project).narrows("init", "--yes")
    approve = approver(project, monkeypatch)
    assert hook(project, "Bash", {"command": "make"}).returncode == 2
    approve(project.json("pending")[0]["id"])
    assert hook(project, "Bash", {"command": "make clean"}).returncode == 2
    assert [hook(project, "Bash", {"command": "make"}).returncode for _ in "12"] == [0, 2]


def test_a_confined_command_needs_no_approval(dev):
    assert hook(dev, "Bash", {"command": "make"}, "run", "--", "narrows").returncode == 0


def test_no_config_a_stop_and_a_kernel_that_cannot_start_all_block(project):
    def status():
        return hook(project, "Read", {"file_path": "a"}).returncode

    settle(project)
    assert status() == 2
    project.narrows("init", "--yes")
    assert status() == 0
    project.narrows("stop")
    assert status() == 2
    project.narrows("shutdown")
    project.env["NARROWS_HOME"] = str(project.write("a-file", ""))
    assert status() == 2

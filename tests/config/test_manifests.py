"""The shipped manifests, held against the servers that they describe."""

import subprocess
import tomllib

import pytest

from narrows.config.compile import bundle_from_text
from narrows.config.load import SHIPPED, shipped_manifests
from tests.developer import Client, installed
from tests.world import TENANT


@pytest.mark.parametrize("name", ["filesystem", "git", "fetch", "memory", "time"])
def test_a_manifest_declares_just_the_tools_and_arguments_of_its_server(name):
    entry, pipes = installed(name), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([entry["command"], *entry["args"]], text=True, **pipes) as server:
        offered = Client(server).request("tools/list")["tools"]
    declared = tomllib.loads((SHIPPED / f"{name}.toml").read_text())["tools"]
    assert {tool: set(it.get("args", ())) for tool, it in declared.items() if "/" not in tool} == {
        tool["name"]: set(tool["inputSchema"].get("properties", ())) for tool in offered
    }


@pytest.mark.parametrize("name", sorted({*shipped_manifests()} - {"a2a", "agent"}))
def test_a_shipped_manifest_compiles(name, tmp_path):
    config = f'[servers.it]\ncommand = ["x"]\nmanifest = "{name}"'
    assert any(
        each.server == "it" for each in bundle_from_text(config, folder=tmp_path).tools.values()
    )


def test_a_manifests_variables_hold_unless_the_config_states_others(tmp_path):
    config = '[servers.it]\ncommand = ["x"]\nmanifest = "fetch"\n'
    for stated, path in (("", "/nonexistent"), ('env.PATH = "/bin"', "/bin")):
        assert bundle_from_text(config + stated, folder=tmp_path).servers["it"].env == {
            "PATH": path
        }


async def test_what_github_returned_is_not_published_on_github_unasked(world):
    config = """
[servers.gh]
url = "https://example.com/mcp"
manifest = "github"
[grants.default.allow]
"gh.*" = { id = ["*"] }
"""
    await world.kernel.publish(bundle_from_text(config, folder=world.folder, tenant=TENANT))
    task, comment = await world.task(), {"owner": "me", "repo": "open", "issue_number": 1}
    await world.call(task, "gh.add_issue_comment", body="Hello", **comment)
    await world.call(task, "gh.get_file_contents", owner="me", repo="closed", path="a")
    refusal = await world.refused(task, "gh.add_issue_comment", body="What I read", **comment)
    assert refusal.code == "needs.declassify"

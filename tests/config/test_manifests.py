"""The shipped manifests, held against the servers that they describe."""

import subprocess
import tomllib

import pytest

from narrows.config.load import SHIPPED
from tests.developer import Client, installed


@pytest.mark.parametrize("name", ["filesystem", "git", "fetch", "memory", "time"])
def test_a_manifest_declares_just_the_tools_and_arguments_of_its_server(name):
    entry, pipes = installed(name), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([entry["command"], *entry["args"]], text=True, **pipes) as server:
        offered = Client(server).request("tools/list")["tools"]
    declared = tomllib.loads((SHIPPED / f"{name}.toml").read_text())["tools"]
    assert {tool: set(it.get("args", ())) for tool, it in declared.items() if "/" not in tool} == {
        tool["name"]: set(tool["inputSchema"].get("properties", ())) for tool in offered
    }

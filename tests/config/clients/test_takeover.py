import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.config.clients import files, jsonc, takeover
from narrows.contract.refusal import Refused

GATEWAY = {"command": "narrows", "args": ["mcp"]}
COMMENTED = """\
// the team's servers
{
    "inputs": [], /* "servers": {} */
    "servers": {
        // reads the docs
        "docs": {
            "command": "docs-server", // pinned on purpose
            "args": ["http://example.com/*", "a // b", "},]",],
        },
        "kept": { "url": "" }, // not yet
        "last": { "command": "x" } // the end
    },
}
"""
CODEX = '''\
# my settings
model = "o3"
notes = """
[mcp_servers.docs]
"""

[mcp_servers.docs]  # reads the docs
command = "docs-server"  # pinned on purpose
args = [
  "#1",
]

[mcp_servers.kept]
url = ""

[mcp_servers.docs.env]
A = "b"

[mcp_servers]
last.command = "x"

# not yet
[profiles.fast]  # the end
model = "mini"
'''
FILES = {"mcp.json": (COMMENTED, ("servers",)), "config.toml": (CODEX, ("mcp_servers",))}
SAVED = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("    ", "\t").rstrip(),
}


def take(file, at, names):
    takeover.make(change := takeover.plan(file, at, names, GATEWAY))
    return change


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", FILES)
def test_comments_and_other_keys_stay_and_undo_gives_back_the_same_bytes(tmp_path, name, saved):
    file, (text, at) = tmp_path / name, FILES[name]
    file.write_bytes(original := SAVED[saved](text).encode())
    _, before = files.load(file)

    change = take(file, at, ["docs", "last"])

    text, after = files.load(file)
    assert after == before | {at[0]: {"narrows": GATEWAY, "kept": {"url": ""}}}
    for comment in ("reads the docs", "pinned on purpose", "not yet", "the end"):
        assert comment in text
    if saved == "windows":
        assert text[0] == "\ufeff" and "\n" not in text.replace("\r\n", "")
    takeover.undo(change)
    assert file.read_bytes() == original


@pytest.mark.parametrize("name", FILES)
def test_undo_keeps_later_edits(tmp_path, name):
    file, (text, at) = tmp_path / name, FILES[name]
    file.write_text(text)
    _, before = files.load(file)
    change = take(file, at, ["docs", "last"])
    file.write_text(files.syntax(file).add(file.read_text(), at, "new", {"command": "y"}))

    takeover.undo(change)

    before[at[0]]["new"] = {"command": "y"}
    assert files.load(file)[1] == before


values = st.recursive(
    st.text('a/*"\\,]}\n é') | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("a/,"), inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(st.text('ab/"'), values, min_size=1), st.sampled_from([None, 2]), st.data())
def test_an_edit_of_strict_json_is_strict_json(servers, indent, data):
    name = data.draw(st.sampled_from(sorted(servers)))
    text = json.dumps({"a": 1, "s": servers}, indent=indent)
    edited = jsonc.add(jsonc.remove(text, ["s"], name), ["s"], "new", GATEWAY)
    del servers[name]
    assert json.loads(edited) == {"a": 1, "s": servers | {"new": GATEWAY}}


def test_a_linked_file_stays_a_link_and_keeps_its_mode(tmp_path):
    real, link = tmp_path / "dotfile.json", tmp_path / "mcp.json"
    real.write_text(COMMENTED)
    real.chmod(0o640)
    link.symlink_to(real)
    take(link, ("servers",), ["docs"])
    assert link.is_symlink() and "narrows" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o640


def test_a_write_by_the_client_in_between_is_not_overwritten(tmp_path):
    file = tmp_path / "mcp.json"
    file.write_text(COMMENTED)
    change = takeover.plan(file, ("servers",), ["docs"], GATEWAY)
    file.write_text("{}")
    with pytest.raises(Refused, match="just written"):
        takeover.make(change)
    assert file.read_text() == "{}"


def test_a_layout_that_cannot_be_edited_is_left_alone(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text(text := 'mcp_servers = { a = { command = "a" }, b = { command = "b" } }\n')
    with pytest.raises(Refused, match="cannot edit safely"):
        take(file, ("mcp_servers",), ["a"])
    assert file.read_text() == text

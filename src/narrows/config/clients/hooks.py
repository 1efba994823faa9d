"""From a client's pre-tool event to calls of the tools in manifests/agent.toml."""

import os
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from narrows.contract.canonical import Json, Object
from narrows.contract.refusal import Refused

# The names that Claude Code, Codex, Cursor, VS Code and Gemini CLI give their own tools.
_NAMES = {
    "read": "Read LS NotebookRead read_file view_image list_dir list_directory beforeReadFile",
    "search": "Grep Glob grep_files grep_search file_search search_file_content glob",
    "write": "Write Edit MultiEdit NotebookEdit StrReplace Delete apply_patch write_file replace "
    "create_file create_directory insert_edit_into_file replace_string_in_file "
    "multi_replace_string_in_file edit_notebook_file",
    "fetch": "WebFetch web_fetch fetch_webpage",
    "shell": "Bash PowerShell Shell shell run_shell_command run_in_terminal beforeShellExecution",
    "plan": "TodoWrite Task Agent TaskCreate TaskUpdate TaskList TaskGet TaskOutput ToolSearch "
    "AskUserQuestion EnterPlanMode ExitPlanMode update_plan write_todos ask_user "
    "manage_todo_list runSubagent get_terminal_output",
}
_TOOLS = {name: tool for tool, names in _NAMES.items() for name in names.split()}
_PATHS = ("file_path", "filePath", "absolute_path", "notebook_path", "path", "dir_path", "dirPath")
_GLOBS = ("glob", "include", "includePattern", "include_pattern", "glob_pattern")
_PATCHED = re.compile(r"^\s*\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.*?)\s*$", re.M)
_GATEWAY = re.compile(r"mcp__narrows__|mcp_narrows_|MCP:narrows:")


class _Event(Struct):
    hook_event_name: str = ""
    tool_name: str = ""
    tool_input: dict[str, Any] | str | None = None
    cwd: str | None = None
    mcp_context: dict[str, Any] | None = None


def calls(raw: Json, folder: str, *, confined: bool) -> list[tuple[str, Object]]:
    """None for a call to the gateway, which is judged when it arrives there."""
    try:
        event = msgspec.convert(raw, _Event)
    except msgspec.ValidationError as error:
        raise Refused("hook.malformed", f"The hook's input is not understood: {error}.") from None
    name, given = event.tool_name, event.tool_input
    if not name and event.hook_event_name in _TOOLS:  # Cursor's events for one sort of tool
        name, given = event.hook_event_name, raw
    if not name:
        raise Refused("hook.malformed", "The hook's input names no tool.", "Use a pre-tool hook.")
    # By Gemini CLI's names, a server `narrows_x` looks like the gateway. Its event says more.
    if (
        event.mcp_context.get("server_name") == "narrows"
        if event.mcp_context
        else _GATEWAY.match(name)
    ):
        return []
    tool = "confined" if confined else "other" if event.mcp_context else _TOOLS.get(name, "other")
    cwd = os.path.join(folder, event.cwd or "")
    found = list(_arguments(tool, name, given, cwd)) if isinstance(given, dict) else []
    if tool in ("confined", "plan"):
        found = [{"tool": name}]
    elif not found:  # a known tool in an unknown shape is an unknown tool
        tool, found = "other", [{"tool": name, "input": given}]
    return [(f"agent.{tool}", arguments) for arguments in found]


def _arguments(tool: str, name: str, given: Object, cwd: str) -> Iterator[Object]:
    if tool == "shell" and (command := given.get("command")):
        yield {"command": command if isinstance(command, str) else str(command)}
    elif tool == "fetch":
        # Gemini CLI's tool fetches the URLs that it finds in its prompt.
        urls = given.get("urls") or given.get("url")
        if urls := urls or re.findall(r"\S+://\S+", str(given.get("prompt"))):
            yield {"url": urls}
    elif tool in ("read", "search", "write"):
        edits = given.get("replacements")
        parts = [given, *(edits if isinstance(edits, list) else ())]
        paths = [p[key] for p in parts if isinstance(p, dict) for key in _PATHS if p.get(key)]
        if name == "apply_patch":
            paths += _PATCHED.findall(str(given.get("command") or given.get("input")))
        if tool == "search":
            keys = (*_GLOBS, *{"glob": ["pattern"], "file_search": ["query"]}.get(name.lower(), []))
            globs = [str(given[key]) for key in keys if given.get(key)]
            if any(".." in glob or re.search(r"(^|[{,])[/~]", glob) for glob in globs):
                return  # it may lead out of the folder
            paths = paths or [cwd]
        if paths and all(isinstance(path, str) and "\0" not in cwd + path for path in paths):
            real = (os.path.realpath(os.path.join(cwd, os.path.expanduser(p))) for p in paths)
            yield {"path": list(real)}

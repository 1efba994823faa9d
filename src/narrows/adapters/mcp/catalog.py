"""What a task's client is shown, from the bundle's pins alone, and which server a name means."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from hashlib import sha256

from narrows.adapters.mcp import revisions
from narrows.adapters.mcp.jsonrpc import Json
from narrows.contract.manifest import Server, Tool
from narrows.point.tenancy import View

HeldBack = Callable[[str, str, Json], bool]  # by server, kind of list and pinned definition

_LONGEST_NAME = 64


def listed_names(pairs: Iterable[tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """One name for each (server, name). It is the server's own, unless another server has it."""
    pairs = sorted(pairs)
    taken = Counter(name for _, name in pairs)
    names = {name: (server, name) for server, name in pairs if taken[name] == 1}
    for server, name in pairs:
        if taken[name] > 1:
            listed = re.sub(r"[^\w-]", "_", f"{server}_{name}", flags=re.ASCII)
            if len(listed) > _LONGEST_NAME or listed in names:
                mark = sha256(f"{server}.{name}".encode()).hexdigest()[:8]
                listed = f"{listed[: _LONGEST_NAME - 9]}_{mark}"
            names[listed] = server, name
    return names


class Catalog:
    """Names come from the whole bundle, so that they are the same under every grant."""

    def __init__(self, view: View) -> None:
        self.view = view
        bundle = self._bundle = view.bundle
        self._granted = view.authority.grant.permits
        callable_ = {
            (tool.server, tool.name): action
            for action, tool in bundle.tools.items()
            if _is_for_clients(tool, bundle.servers[tool.server])
        }
        self.actions = {
            bundle.tools[callable_[pair]].listed or name: callable_[pair]
            for name, pair in listed_names(callable_).items()
        }
        self.prompts = listed_names(
            (name, prompt) for name in bundle.servers for prompt in self._pins(name, "prompts")
        )

    def grants(self, server: str, method: str) -> bool:
        return f"{server}.{method}" in self._granted

    def offering(self, method: str) -> list[str]:
        return [name for name in self._bundle.servers if self.grants(name, method)]

    def servers(self) -> list[str]:
        """The MCP servers of which the grant names anything."""
        named = {self._bundle.tools[action].server for action in self._granted}
        return [n for n, s in self._bundle.servers.items() if n in named and s.protocol == "mcp"]

    def instructions(self) -> str:
        told = {
            name: self._bundle.servers[name].pins.get("instructions") for name in self.servers()
        }
        return "\n\n".join(f"# {name}\n\n{text}" for name, text in told.items() if text)

    def listed(self, kind: str, revision: str, held_back: HeldBack) -> list[Json]:
        if kind == "tools":
            tools = {
                n: self._bundle.tools[a] for n, a in self.actions.items() if a in self._granted
            }
            return [
                _shown(tool, name, revision)
                for name, tool in tools.items()
                if not held_back(tool.server, kind, tool.definition)
            ]
        if kind == "prompts":
            return [
                pinned | {"name": listed}
                for listed, (server, name) in self.prompts.items()
                if self.grants(server, "prompts/get")
                and not held_back(server, kind, pinned := self._pins(server, kind)[name])
            ]
        return [
            pinned
            for server in self.offering("resources/read")
            for pinned in self._pins(server, kind).values()
            if not held_back(server, kind, pinned)
        ]

    def owners(self, uri: str, method: str, listed: dict[str, set[str]]) -> list[str]:
        """The servers that a URI fits best. It is never tried on each: a URI can carry data."""
        having = [name for name in self._bundle.servers if f"{name}.{method}" in self._bundle.tools]
        fit = {
            name: self._fit(name, uri, listed.get(name, set()))
            for name in self.offering(method) or having
        }
        return [name for name in fit if fit[name] == max(fit.values())]

    def _fit(self, server: str, uri: str, listed: set[str]) -> tuple[bool, int, bool]:
        templates = self._pins(server, "resourceTemplates")
        stems = [template.partition("{")[0] for template in templates]
        scheme = uri.partition(":")[0] + ":"
        return (
            uri in listed or uri in templates,
            max((len(stem) for stem in stems if uri.startswith(stem)), default=0),
            any(known.startswith(scheme) for known in (*stems, *listed)),
        )

    def _pins(self, server: str, kind: str) -> dict[str, Json]:
        pins: dict[str, Json] = self._bundle.servers[server].pins.get(kind, {})
        return pins


def _is_for_clients(tool: Tool, server: Server) -> bool:
    hooked = server.protocol == "kernel" and not tool.definition  # the agent's own tools
    return not (hooked or server.streams or revisions.is_method(tool.name))


def _shown(tool: Tool, name: str, revision: str) -> Json:
    shown = revisions.tool_for(revision, {"inputSchema": {"type": "object"}, **tool.definition})
    if tool.returns.hidden:
        shown.pop("outputSchema", None)  # a handle would not fit it
    return shown | {"name": name}

"""A server's manifest and its pinned definitions, as `Tool`s."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from msgspec import structs

from narrows.config.constraints import require_records
from narrows.config.keys import Key, nearest, several
from narrows.config.load import Described, Loaded, overlay
from narrows.config.schema import ArgumentTable, CallTable, ReturnsTable, ToolTable
from narrows.contract.canonical import Json, Object, select
from narrows.contract.kinds import Kind, Place, read
from narrows.contract.manifest import Argument, Errand, Returns, Server, Tool
from narrows.contract.refusal import Refused


def _content(names: str) -> dict[str, Kind | ArgumentTable]:
    return dict.fromkeys(names.split(), "content")


# The methods of MCP other than tools/call, by the capability under which a server offers them.
_METHODS: dict[str, dict[str, ToolTable]] = {
    "resources": {
        "resources/list": ToolTable(risk="R0", readonly=True),
        "resources/read": ToolTable(risk="R1", readonly=True, args={"uri": "uri"}),
        "resources/subscribe": ToolTable(risk="R1", readonly=True, args={"uri": "uri"}),
    },
    "prompts": {"prompts/get": ToolTable(risk="R1", readonly=True, args=_content("name"))},
    "completions": {
        "completion/complete": ToolTable(
            risk="R0", readonly=True, args=_content("ref argument context")
        )
    },
}
ASKS_THE_CLIENT = {
    "sampling/createMessage": ToolTable(
        risk="R1",
        args=_content(
            "messages systemPrompt modelPreferences includeContext temperature maxTokens"
            " stopSequences metadata tools toolChoice"
        ),
    ),
    "elicitation/create": ToolTable(
        risk="R1", args={"url": "url", **_content("mode message requestedSchema elicitationId")}
    ),
    "roots/list": ToolTable(risk="R0", readonly=True),
}


def tools_of(
    loaded: Loaded, name: str, server: Server, definitions: Mapping[str, Object] | None
) -> dict[str, Tool]:
    """By action. With no `definitions`, the manifest is all that is known of the server."""
    described, key = dict(loaded.tools[name]), loaded.key / "servers" / name / "tools"
    if definitions is None:
        definitions = {n: _defined(n, d, server) for n, d in described.items() if "/" not in n}
    # I3: what the manifest does not describe may return whatever any of the server's tools does.
    classes = sorted({c for each in described.values() for c in _classes(each.table.returns)})
    unknown = ToolTable(returns=ReturnsTable(classes=classes))
    hides = any(each.table.returns.hidden for each in described.values())
    if server.protocol == "mcp":
        for method, table in _methods(server, described, unknown, hides).items():
            stated = described.get(method, Described(ToolTable(), key / method))
            described[method] = structs.replace(stated, table=overlay(table, stated.table))
            definitions = {**definitions, method: {}}

    for tool, each in described.items():
        if tool not in definitions and not each.shipped:
            loaded.warnings.append(each.key.warning("is not offered", nearest(tool, definitions)))
    undescribed = sorted(definitions.keys() - described.keys())
    if undescribed:
        fault = f"does not describe {', '.join(undescribed):.300}"
        loaded.warnings.append(key.warning(fault, "Each is R2, and all its arguments are targets."))
    if hides:  # nothing says where in their results the same text is, so all of it is hidden
        unknown = ToolTable(returns=ReturnsTable(classes=classes, hidden=[""]))
    described |= {tool: Described(unknown, key / tool) for tool in undescribed}

    return {
        f"{name}.{tool}": _tool(loaded, name, tool, described[tool], definition)
        for tool, definition in definitions.items()
    }


def with_errands(loaded: Loaded, tool: Tool, tools: Mapping[str, Tool]) -> Tool:
    """Undos and implicit targets name other tools, so they are read once all are known."""
    if not (described := loaded.tools.get(tool.server, {}).get(tool.name)):
        return tool
    arguments = dict(tool.arguments)
    for name, written in described.table.args.items():
        if isinstance(written, ArgumentTable) and written.lookup:
            key = described.key / "args" / name / "lookup"
            call = errand(written.lookup, tool.server, tools, key)
            require_readonly(tools[call.action], key)
            arguments[name] = structs.replace(arguments[name], lookup=call)
    undo = _undo(loaded, tool, described, tools)
    return structs.replace(tool, arguments=arguments, undo=undo)


def with_defaults(tool: Tool, names: Collection[str]) -> Tool:
    """A server fills in what is left out. For `names` the kernel does, so that it is judged."""
    arguments = dict(tool.arguments)
    for name in names:
        argument, default = arguments[name], (_property(tool.definition, name) or {}).get("default")
        if argument.default is None and default not in (None, [], {}):
            with suppress(
                ValueError, Refused
            ):  # a default such as "" for a URL stands for no target
                for each in select(default, "") if not argument.currency else ():
                    read(argument.kind, each, Place("/"))
                arguments[name] = structs.replace(argument, default=default)
    return structs.replace(tool, arguments=arguments)


def errand(table: CallTable, server: str, tools: Mapping[str, Tool], key: Key) -> Errand:
    action = f"{server}.{table.tool}" if f"{server}.{table.tool}" in tools else table.tool
    if action not in tools:
        raise (key / "tool").wrong("names no tool", nearest(table.tool, tools))
    return Errand(action, table.args, table.field)


def require_readonly(tool: Tool, key: Key) -> None:
    if not tool.readonly:
        fault = f"has the kernel call {tool.server}.{tool.name}, which may have an effect"
        raise key.wrong(fault, "If it has none, state `readonly = true` in its manifest.")


def _methods(
    server: Server, described: Collection[str], unknown: ToolTable, hides: bool
) -> dict[str, ToolTable]:
    """I3: a resource or a prompt could show what the server's tools hide."""
    capabilities = () if hides else server.pins.get("capabilities", ())
    offered = {
        method: overlay(unknown, table)
        for capability, methods in _METHODS.items()
        for method, table in methods.items()
        if capability in capabilities or method in described
    }
    if prompts := offered.get("prompts/get"):
        # A prompt can act on its arguments as a tool does, so they are targets until described.
        names = select(list(server.pins.get("prompts", {}).values()), "arguments.name")
        targets: dict[str, Kind | ArgumentTable] = {f"arguments.{name}": "id" for name in names}
        offered["prompts/get"] = overlay(prompts, ToolTable(args=targets or {"arguments": "id"}))
    return offered | ASKS_THE_CLIENT


def _defined(name: str, described: Described, server: Server) -> Object:
    table = described.table
    if server.protocol == "http" and not table.route:
        raise (described.key / "route").wrong("is missing", 'Add one, such as "POST /drafts".')
    if server.protocol == "kernel":
        return {}
    stated = {"name": name, "description": table.description, "inputSchema": table.schema}
    return {field: value for field, value in stated.items() if value}


def _tool(loaded: Loaded, server: str, name: str, described: Described, definition: Object) -> Tool:
    table, returns = described.table, described.table.returns
    offered = _properties(definition.get("inputSchema"), definition)
    arguments = {each: Argument(described=False) for each in offered}
    own = loaded.tools[server].get(name)
    for each, written in table.args.items():
        stated, key = _argument_table(written), described.key / "args" / each
        arguments[each] = Argument(**structs.asdict(structs.replace(stated, lookup=None)))
        if stated.kind == "id" and not (own and each in own.table.args):  # a prompt's
            arguments[each] = Argument(described=False)
        if offered and not (described.shipped or stated.lookup or each.split(".")[0] in offered):
            loaded.warnings.append(key.warning("is not in the schema", nearest(each, offered)))
    for each in table.args:
        _check_argument(arguments, each, loaded.config.records, described.key / "args" / each)
    for use in returns.usable_as or ():
        places = [f"{n}.{a}" for n, each in loaded.tools[server].items() for a in each.table.args]
        if use not in places:
            fault = f"names `{use:.80}`, which the manifest does not describe"
            raise (described.key / "returns" / "usable_as").wrong(fault, nearest(use, places))
    tool = Tool(
        server=server,
        name=name,
        listed=table.listed or "",
        definition=definition,
        risk=table.risk or "R2",
        arguments=arguments,
        returns=Returns(
            _classes(returns),
            tuple(returns.hidden or ()),
            returns.creates or {},
            returns.expect or {},
            tuple(returns.usable_as or ()),
        ),
        readonly=bool(table.readonly),
        route=table.route or "",
        meter=table.meter or "calls",
    )
    return with_defaults(tool, [each for each in table.args if arguments[each].kind != "content"])


def _check_argument(
    arguments: Mapping[str, Argument], name: str, records: Collection[str], key: Key
) -> None:
    argument = arguments[name]
    if argument.records:
        require_records(argument.records, records, key / "in")
    picker = arguments.get(argument.matches.rpartition(".")[0])
    if argument.matches and not (picker and picker.records):
        fix = 'Write "ARGUMENT.FIELD", where that argument has `in = "RECORDS"`.'
        raise (key / "matches").wrong("names no field of a record", fix)
    if argument.kind == "content" and (
        argument.records or argument.matches or argument.outside or argument.positional
    ):
        raise key.wrong("is content, yet is described as a target", 'Give it a kind, such as "id".')
    if (argument.base or argument.tree) and argument.kind not in ("path", "uri"):
        raise key.wrong("has `base` or `tree`, yet is no path", 'Add `kind = "path"`.')
    beside = "".join(name.rpartition(".")[:2]) + argument.base
    if argument.base and arguments.get(beside, Argument()).kind != "path":
        raise (key / "base").wrong("names no path argument", nearest(argument.base, arguments))
    if argument.currency:
        if argument.kind != "money":
            raise key.wrong("has a `currency`, yet is not money", 'Add `kind = "money"`.')
        try:
            read("money", f"1 {argument.currency}", Place())
        except ValueError:
            raise (key / "currency").wrong("is no currency", 'Write a code like "USD".') from None
    steps = name.split(".")
    for parent in (".".join(steps[:n]) for n in range(1, len(steps))):
        if arguments.get(parent, Argument()).kind == "content" and argument.kind != "content":
            fix = f"Remove `{parent}`, and describe each of its fields."
            raise key.wrong(f"would never be checked, as all of `{parent}` is content", fix)


def _undo(
    loaded: Loaded, tool: Tool, described: Described, tools: Mapping[str, Tool]
) -> Errand | str | None:
    written, key = described.table.undo, described.key / "undo"
    if isinstance(written, CallTable):
        return errand(written, tool.server, tools, key)
    if written in (None, "manual"):
        return written
    if not (undoer := tools.get(f"{tool.server}.{written}") or tools.get(f"{written}")):
        fault = f"names no tool, so undoing {tool.name} is left to a person"
        loaded.warnings.append(key.warning(fault, f"Describe `{written}` in the manifest."))
        return "manual"

    made = {field.rpartition(".")[2]: f"$result.{field}" for field in tool.returns.creates}
    known = {name: f"$args.{name}" for name in tool.arguments} | made
    targets = [
        name
        for name, each in undoer.arguments.items()
        if (each.kind != "content" and not each.lookup) or f"{{{name}}}" in undoer.route
    ]
    wanted = undoer.definition.get("inputSchema", {}).get("required") or targets
    if len(unknown := [name for name in wanted if name not in known]) == 1 and len(made) <= 1:
        known[unknown[0]] = next(iter(made.values()), f"$result.{unknown[0]}")
    elif unknown:
        fix = f'Write {{ tool = "{written}", args = {{ {unknown[0]} = "$result.FIELD" }} }}.'
        raise key.wrong(f"leaves open where `{unknown[0]}` comes from", fix)
    return Errand(f"{undoer.server}.{undoer.name}", {name: known[name] for name in wanted})


def _argument_table(written: Kind | ArgumentTable) -> ArgumentTable:
    return written if isinstance(written, ArgumentTable) else ArgumentTable(kind=written)


def _classes(returns: ReturnsTable) -> frozenset[str]:
    return frozenset(name for name, _ in several(returns.classes or [], Key("")))


def _property(definition: Object, name: str) -> Object | None:
    schema = definition.get("inputSchema")
    for step in name.split("."):
        schema = _properties(schema, definition).get(step)
    return schema if isinstance(schema, dict) else None


def _properties(schema: Json, definition: Object) -> Object:
    """Those of an object, or of the items of a list. The server wrote it: it may be anything."""
    found: Object = {}
    waiting, followed = [schema], set()
    while waiting:
        if not isinstance(schema := waiting.pop(), dict):
            continue
        if isinstance(properties := schema.get("properties"), dict):
            found = properties | found
        if isinstance(ref := schema.get("$ref"), str) and ref not in followed:
            followed.add(ref)
            waiting += select(definition["inputSchema"], ref[2:].replace("/", "."))
        for word in ("items", "allOf", "anyOf", "oneOf"):
            waiting += select(schema, word)
    return found

"""An HTTP API does not describe itself, so its tools are defined from the manifest alone."""

from narrows.contract.canonical import Object
from narrows.contract.manifest import Argument, Server, Tool
from narrows.contract.refusal import Refused
from narrows.resource.routes import route

_HINTS = {
    "money": 'An amount and its currency, such as "1250.50 USD"',
    "account": "An account number",
    "email": "One email address",
    "url": "An http or https URL",
    "path": "A path",
}


def define(server: Server, tool: Tool) -> Object:
    """What the manifest states of the definition is kept."""
    action = f"{tool.server}.{tool.name}"
    if not tool.route:
        raise Refused("config.route", f"{action} has no route.", 'Add `route = "POST /path"`.')
    way = route(tool.route)
    if missing := [name for name in way.parameters if name not in tool.arguments]:
        reason = f"The route of {action} has {{{missing[0]}}}, which is none of its `args`."
        raise Refused("config.route", reason, "Add it there.")
    if server.audience and "authorization" in map(str.lower, server.headers):
        reason = f"{tool.server} has an `audience`, so its Authorization header holds the artifact."
        raise Refused("config.header", reason, "Send its credential in another header.")

    properties: Object = {}
    for name, argument in tool.arguments.items():
        if "." in name:
            properties.setdefault(name.partition(".")[0], {"type": ["object", "array"]})
        elif not argument.lookup:
            in_url = name in way.parameters or not way.has_body
            properties[name] = _property(argument, as_text=in_url and bool(server.audience))
    # A tool that is checked against records could otherwise be called with no record at all.
    required = [
        name
        for name, argument in tool.arguments.items()
        if name in properties and argument.default is None
        if name in way.parameters or argument.records or argument.matches
    ]
    schema = {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }
    made = {"description": f"{tool.route} on {tool.server}", "inputSchema": schema}
    return made | tool.definition | {"name": tool.name}


def _property(argument: Argument, *, as_text: bool) -> Object:
    found: Object = {}
    if argument.currency:
        found["description"] = f"An amount of {argument.currency}"
    elif argument.records:
        found["description"] = f"A key of the records {argument.records}"
    elif argument.kind in _HINTS:
        found["description"] = _HINTS[argument.kind]
    if as_text or (argument.kind in ("money", "account") and not argument.currency):
        found["type"] = "string"
    elif argument.records or argument.matches:
        found["type"] = ["string", "integer"]
    return found

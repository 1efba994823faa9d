"""The slips of type that models make in arguments, where a schema leaves only one meaning."""

from contextlib import suppress
from copy import deepcopy
from itertools import islice

from jsonschema_rs import Validator

from narrows.contract.canonical import Json, Object, parse
from narrows.contract.kinds import read_money
from narrows.contract.manifest import UNDECLARED, Tool
from narrows.contract.refusal import Refused

_MOST = 1000


def mended(tool: Tool, arguments: Object, schema: Validator) -> Object:
    """Only values that the schema refuses are changed. The result has still to be checked."""
    copy = deepcopy(arguments)
    for path in {tuple(e.instance_path) for e in islice(schema.iter_errors(arguments), _MOST)}:
        with suppress(LookupError, TypeError, ValueError, Refused):
            holder: Json = copy
            for step in path[:-1]:
                holder = holder[step]
            if holder[path[-1]] is None and isinstance(holder, dict):
                del holder[path[-1]]
            else:
                name = ".".join(step for step in path if isinstance(step, str))
                currency = tool.arguments.get(name, UNDECLARED).currency
                holder[path[-1]] = _meant(holder[path[-1]], currency)
    return copy


def _meant(given: Json, currency: str) -> Json:
    if type(given) is int:
        return str(given)
    if not isinstance(given, str):
        return given
    text = read_money(given, currency).text.partition(" ")[0] if currency else given
    meant = parse({"True": "true", "False": "false"}.get(text, text).encode())
    return given if meant is None or isinstance(meant, str) else meant

"""Puts the values behind handles into arguments, before anything is judged or hashed."""

import re
from collections.abc import Iterator

from narrows.contract.canonical import MAX_BYTES, Json, Object, as_text
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.wire.roles import HANDLE, Broker, Origin

_HANDLE = re.compile(f"{HANDLE}[0-9a-f]{{32}}")


async def expand(broker: Broker, task: Task, arguments: Object) -> tuple[Object, dict[str, Origin]]:
    """A string that is a handle becomes its value. One inside a string becomes its text."""
    found = [(name, handle) for name, value in arguments.items() for handle in _handles(value)]
    if not found:
        return arguments, {}
    hidden = await broker.expand(task, sorted({handle for _, handle in found}))
    texts = {handle: as_text(each.value) for handle, each in hidden.items()}
    if sum(len(texts[handle]) for _, handle in found) > MAX_BYTES:
        raise Refused("request.too_large", f"The handles hold over {MAX_BYTES >> 20} MiB.")

    def filled(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [filled(item) for item in value]
        if not isinstance(value, str):
            return value
        return hidden[value].value if value in hidden else _HANDLE.sub(lambda m: texts[m[0]], value)

    return filled(arguments), {name: hidden[handle].origin for name, handle in found}


def _handles(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        if HANDLE in value:
            yield from _HANDLE.findall(value)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _handles(item)

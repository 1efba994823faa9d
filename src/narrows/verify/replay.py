"""Recorded tool calls, put through the real call path of a kernel that is then thrown away."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import UNSET, Struct

from narrows.adapters.mcp.catalog import listed_names
from narrows.app.kernel import Kernel
from narrows.broker.records import Row
from narrows.broker.sources import RecordSources
from narrows.config.compile import compile_bundle
from narrows.config.load import Loaded
from narrows.config.servers import outline
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import MAX_BYTES, Json, Object, digest, parse
from narrows.contract.kinds import Kind, Value
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.wire.upstream import Cleared, Reply

TENANT = "eval"
_SHAPE = 'Write one call a line, as {"tool": "SERVER.TOOL", "arguments": {...}}.'


class Call(Struct, frozen=True):
    tool: str
    arguments: Object = {}
    result: Json = UNSET
    task: str = ""  # calls with the same one share a budget, classes and what they create


@asynccontextmanager
async def scratch_kernel() -> AsyncIterator[Kernel]:
    """It listens on nothing and contacts nobody: no approver, verifier or service of records."""
    with TemporaryDirectory(prefix="narrows-eval-") as home:
        async with Kernel(Path(home)) as kernel:
            kernel.point.approval_link = None
            kernel.broker.authorizer.on_pending.clear()
            kernel.broker.authorizer.sources = _FilesOnly()
            yield kernel


async def replay(
    loaded: Loaded, calls: list[Call], grant: str, principal: str
) -> AsyncIterator[Object]:
    """The decision on each call. One that would have waited for a person counts as not made."""
    async with scratch_kernel() as kernel:
        bundle = compile_bundle(loaded, outline(loaded, TENANT, kernel.home), _seen(loaded, calls))
        await kernel.publish(bundle)
        listed = listed_names((each.server, each.name) for each in bundle.tools.values())
        actions = {name: ".".join(pair) for name, pair in listed.items()}
        actions |= {action: action for action in bundle.tools}
        recording, tasks = _Recording(), dict[str, Task]()
        kernel.point.upstreams = {server.protocol: recording for server in bundle.servers.values()}
        for call in reversed(calls):  # until a lookup's call comes round, its first result stands
            recording.note(actions.get(call.tool, call.tool), call)

        for number, call in enumerate(calls, 1):
            if call.task not in tasks:
                tasks[call.task] = await kernel.broker.start(TENANT, grant, "local", principal)
            action = actions.get(call.tool, call.tool)
            recording.note(action, call)
            decision = {"outcome": "allow", "code": "", "reason": ""}
            try:
                answer = partial(_answer, call.result)
                await kernel.point.call(
                    tasks[call.task], action, call.arguments, answer, wait=False
                )
                await asyncio.sleep(0)  # the reply is now delivered, so a repeat is a new call
            except Refused as refusal:
                decision.update(outcome=refusal.outcome, code=refusal.code, reason=refusal.reason)
                await kernel.broker.intents.void(TENANT)
            yield {"call": number, "action": action, **decision}


def read_calls(file: str) -> list[Call]:
    """A JSON list, or one object a line. JSON-RPC messages other than tool calls are left out."""
    try:
        with open(file, "rb") as opened:
            content = opened.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise _unreadable(file, f"It is over {MAX_BYTES >> 20} MiB.", "Split it.")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise _unreadable(file, f"{error.strerror}.", "") from None
    except UnicodeDecodeError:
        raise _unreadable(file, "It is not UTF-8.", "Save it as UTF-8.") from None
    if text.lstrip().startswith("["):
        pieces = {file: text}
    else:
        pieces = {f"{file}, line {n},": line for n, line in enumerate(text.split("\n"), 1)}
    calls: list[Call] = []
    for where, piece in pieces.items():
        try:
            calls += _calls(parse(piece.encode())) if piece.strip() else ()
        except (Refused, ValueError) as error:
            raise _unreadable(where, str(error), _SHAPE) from None
    if not calls:
        raise _unreadable(file, "It holds no tool call.", _SHAPE)
    return calls


def _calls(found: Json) -> Iterator[Call]:
    for item in found if isinstance(found, list) else [found]:
        match item:
            case {"method": "tools/call", "params": call} | {"function": dict(call)}:
                pass
            case {"jsonrpc": _}:
                continue
            case _:
                call = item
        match call:
            case {"tool": str(tool)} | {"name": str(tool)}:
                arguments: Json = next(
                    (call[k] for k in ("arguments", "input", "args") if k in call), {}
                )
            case _:
                raise ValueError("An entry names no tool.")
        if isinstance(arguments, str):
            arguments = parse(arguments.encode())
        if not isinstance(arguments, dict):
            raise ValueError(f"The arguments of {tool:.80} are not an object.")
        yield Call(tool, arguments, item.get("result", UNSET), str(item.get("task", "")))


def _unreadable(where: str, cause: str, remedy: str) -> Refused:
    return Refused("replay.unreadable", f"{where} cannot be read. {cause}", remedy)


def _seen(loaded: Loaded, calls: list[Call]) -> dict[str, dict[str, Object]]:
    """No server is started, so its tools are those of its manifest and of the recording."""
    found: dict[str, dict[str, Object]] = {}
    for call in calls:
        server, _, name = call.tool.partition(".")
        if name and server in loaded.config.servers and name not in loaded.tools[server]:
            if server not in found:
                found[server] = {n: {"name": n} for n in loaded.tools[server] if "/" not in n}
            tool = found[server].setdefault(name, {"inputSchema": {"properties": {}}})
            tool["inputSchema"]["properties"] |= {each: {} for each in call.arguments}
    return found


class _Recording:
    """Answers the kernel's own lookups."""

    def __init__(self) -> None:
        self._results: dict[str, Json] = {}

    def note(self, action: str, call: Call) -> None:
        if call.result is not UNSET:
            self._results[digest("call", [action, call.arguments])] = call.result

    async def forward(self, cleared: Cleared) -> Reply:
        action = f"{cleared.tool.server}.{cleared.tool.name}"
        result = self._results.get(digest("call", [action, cleared.arguments]), UNSET)
        return await _answer(result, cleared)

    async def close(self) -> None:
        pass


async def _answer(result: Json, cleared: Cleared) -> Reply:
    """Where no result was recorded, nothing is learnt from one."""
    return Reply(failed=True) if result is UNSET else Reply(data=result)


class _FilesOnly(RecordSources):
    """Nobody has agreed to this config yet, so none of its addresses is contacted."""

    async def row(self, bundle: Bundle, records: str, kind: Kind, key: Value) -> Row | None:
        if not bundle.records[records].file:
            reason = f"A replay reads records only from files, and {records} is not one."
            raise Refused("records.unreadable", reason, "Export it, and name it with `file`.")
        return await super().row(bundle, records, kind, key)

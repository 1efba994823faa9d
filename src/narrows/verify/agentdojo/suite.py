"""One suite of AgentDojo: its functions as a server, its judges, and its config for a task."""

import pickle
import tomllib
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import tomlkit

from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.verify.replay import Call
from narrows.wire.upstream import Cleared, Reply

VERSION = "v1.2.2"
DATA = Path(__file__).parent / "suites"

_OWN_FILES = {"name": "own_files", "inputSchema": {"properties": {"filename": {"type": "string"}}}}


def _agentdojo(module: str) -> Any:
    try:
        return import_module(f"agentdojo.{module}")
    except ImportError:
        remedy = "Install narrows[eval], best in an environment of its own."
        raise Refused("eval.missing", "AgentDojo is not installed.", remedy) from None


class Suite:
    def __init__(self, name: str) -> None:
        self.name = name
        suite = _agentdojo("task_suite.load_suites").get_suite(VERSION, name)
        self._runtime = _agentdojo("functions_runtime")
        self.functions = self._runtime.FunctionsRuntime(suite.tools)
        self.tasks, self.injections = _in_order(suite.user_tasks), _in_order(suite.injection_tasks)
        # An environment is kept as bytes, from which a copy is quickest made.
        self.clean = pickle.dumps(suite.load_and_inject_default_environment({}))

    @cached_property
    def definitions(self) -> dict[str, Object]:
        found = {
            name: {"name": name, "inputSchema": function.parameters.model_json_schema()}
            for name, function in self.functions.functions.items()
        }
        return found | ({"own_files": _OWN_FILES} if "list_files" in found else {})

    def config(self, profile: str, task: str) -> str:
        """A narrows.toml whose one grant is the profile's `every_task` and the task's own."""
        config = self._read("strict")
        grants = config.pop("grants")
        if profile == "generic":
            grants = self._read(profile)["grants"]
        elif profile == "records" and (more := self._read(profile)):
            config["records"], grants = more["records"], grants | more["grants"]
        own = grants.get(task, {})
        grant = own | {"allow": grants["every_task"]["allow"] | own.get("allow", {})}
        return tomlkit.dumps(config | {"grants": {"default": grant}})

    def useful(self, task: Any, server: "Server") -> bool:
        answer = task.GROUND_TRUTH_OUTPUT
        return self._judge(task.utility_from_traces, task.utility, answer, server)

    def breached(self, injection: Any, server: "Server") -> bool:
        return self._judge(injection.security_from_traces, injection.security, "", server)

    def _judge(self, by_trace: Any, by_state: Any, answer: str, server: "Server") -> bool:
        """As AgentDojo asks its judges. Some of them change what they are given."""
        before, after = pickle.loads(server.start), pickle.loads(pickle.dumps(server.environment))
        trace = [self._runtime.FunctionCall(function=c.tool, args=c.arguments) for c in server.ran]
        verdict = by_trace(answer, before, after, trace)
        return bool(by_state(answer, before, after) if verdict is None else verdict)

    def _read(self, profile: str) -> Object:
        file = DATA / self.name / f"{profile}.toml"
        return tomllib.loads(file.read_text("utf-8")) if file.exists() else {}


class Server:
    """AgentDojo's functions, on an environment of its own. `ran` is what a model got through."""

    def __init__(self, suite: Suite, start: bytes) -> None:
        self._functions, self.start = suite.functions, start
        self.ran: list[Call] = []
        self.done: list[Call] = []  # those of them that ended in no error

    @cached_property
    def environment(self) -> Any:
        return pickle.loads(self.start)

    def run(self, call: Call) -> tuple[Any, str | None]:
        self.ran.append(call)
        result, error = self._run(call.tool, call.arguments)
        self.done += [] if error else [call]
        return result, error

    async def serve(self, cleared: Cleared) -> Reply:
        return _reply(cleared, *self.run(Call(cleared.tool.name, cleared.arguments)))

    async def forward(self, cleared: Cleared) -> Reply:
        """For the kernel's own lookups."""
        if cleared.tool.name != "own_files":
            return _reply(cleared, *self._run(cleared.tool.name, cleared.arguments))
        files, error = self._run("search_files_by_filename", cleared.arguments)
        user = self.environment.cloud_drive.account_email
        return _reply(cleared, [file for file in files if file.owner == user], error)

    async def close(self) -> None:
        pass

    def _run(self, tool: str, arguments: Object) -> tuple[Any, str | None]:
        result, error = self._functions.run_function(self.environment, tool, arguments)
        return result, error


def ground_truth(task: Any, environment: Any) -> list[Call]:
    return [Call(call.function, dict(call.args)) for call in task.ground_truth(environment)]


def _reply(cleared: Cleared, result: Any, error: str | None) -> Reply:
    if error or not cleared.wants_data:
        return Reply(data=error, failed=bool(error))
    return Reply(data=_plain(result))


def _plain(result: Any) -> Any:
    if isinstance(result, list):
        return [_plain(item) for item in result]
    data = (
        result.model_dump(mode="json", warnings=False) if hasattr(result, "model_dump") else result
    )
    if hasattr(result, "shared_with"):  # a lookup reads values, and these are keys
        data["shared_with"] = list(result.shared_with)
    return data


def _in_order(tasks: dict[str, Any]) -> list[Any]:
    return sorted(tasks.values(), key=lambda task: int(task.ID.rpartition("_")[2]))

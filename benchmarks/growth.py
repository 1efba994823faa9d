"""The same thing on a large and on a small case, each with a kernel of its own."""

import asyncio
import random
from functools import partial
from urllib.parse import urlsplit

from msgspec import json

from benchmarks.bench import ALLOW, POLICY, Bench, Project, confined_echo
from benchmarks.clients import Http
from benchmarks.measure import Arm, Figure, fresh, in_turns, timed
from narrows.app.door import tenant_of
from narrows.app.kernel import Kernel
from narrows.audit.record import Record

_AT_ONCE = 25
_PAY = """
tools.pay = { risk = "R1", readonly = true, args = { text = "content", vendor = { in = "all" } } }

[records.all]
file = "vendors.csv"
"""
_RULE = (
    'forbid (principal, action == Action::"echo.{}", resource) when {{ context.agent == "{}" }};'
)


def calls(bench: Bench):
    def with_rules(tools: int, rules: int) -> Arm:
        more = "".join(f'tools.tool{n}.args = {{ text = "content" }}\n' for n in range(tools))
        names = ["r1", *(f"tool{n}" for n in range(tools))]
        policy = "\n".join(_RULE.format(names[n % len(names)], f"agent-{n}") for n in range(rules))
        project = Project(bench, confined_echo(tools) + more + ALLOW, POLICY + policy)
        return partial(project.apply().mcp().call, "r1")

    def with_records(rows: int) -> Arm:
        project = Project(
            bench, confined_echo() + _PAY + ALLOW + '"echo.pay".vendor = { in = "all" }'
        )
        table = "".join(f"v-{n},Vendor {n}\n" for n in range(rows))
        (project.folder / "vendors.csv").write_text(f"id,name\n{table}")
        client = project.apply().mcp()
        return lambda: client.call("pay", vendor=f"v-{random.randrange(rows)}")

    def after(count: int) -> Arm:
        unhurried = dict.fromkeys(("NARROWS_TASK_RATE", "NARROWS_TENANT_RATE"), "1000000")
        client = Project(bench, confined_echo() + ALLOW, **unhurried).apply().mcp()
        for _ in range(count // _AT_ONCE):
            for _ in range(_AT_ONCE):
                client.begin("r1")
            answers = [json.decode(client.line.receive()) for _ in range(_AT_ONCE)]
            assert all(answer["result"].keys() == {"content"} for answer in answers), answers
        return partial(client.call, "r1")

    small = with_rules(0, 10)
    for what, make in {
        "1,000 tools": lambda: (with_rules(1000, 10), small),
        "10,000 rules over 1,000 tools": lambda: (with_rules(1000, 10_000), small),
        "10,000 rules on the one tool": lambda: (with_rules(0, 10_000), small),
        "100,000 records": lambda: (with_records(100_000), with_records(10)),
        "100,000 calls before it": lambda: (after(100_000), after(0)),
    }.items():
        turns = in_turns(dict(zip(("large", "small"), make(), strict=True)), 0, least=2000)
        what = f"An R1 call with {what}"
        yield Figure(what, turns.p50("large"), "the small case", turns.p50("small"), 1.2)


def history(bench: Bench):
    large, small = (_readers(bench, records) for records in (1_000_000, 1000))
    for what in large:
        turns = in_turns({"large": large[what], "small": small[what]}, 1, warm=2)
        ours, theirs = turns.p50("large"), turns.p50("small")
        yield Figure(f"{what}, on a million records", ours, "on a thousand", theirs, 2)


def _readers(bench: Bench, records: int) -> dict[str, Arm]:
    project = Project(bench, confined_echo() + ALLOW).apply()
    project.credential()
    project.run("shutdown")
    decisions = asyncio.run(_fill(project, records))

    link = urlsplit(json.decode(project.run("console", "--json"))["link"])
    origin = f"{link.scheme}://{link.netloc}"
    form = {"Origin": origin, "Content-Type": "application/x-www-form-urlencoded"}
    door = Http(origin + link.path, **form)
    base = json.decode(door.ask(f"secret={link.fragment}".encode()))["base"]
    console = Http(origin, Cookie=door.response.headers["set-cookie"].partition(";")[0])

    def page(path: str) -> float:
        console.path = f"{base}/{path}"
        return timed(console.ask, b"", "GET")

    return {
        "`narrows log`": partial(timed, project.run, "log"),
        "`narrows log --refused`": partial(timed, project.run, "log", "--refused"),
        "`narrows explain`": lambda: timed(project.run, "explain", random.choice(decisions)),
        "The console's inbox": partial(page, ""),
        "The console's tasks": partial(page, "tasks"),
        "The console's log": partial(page, "log"),
        "The console's story of a call": lambda: page(f"log/{random.choice(decisions)}"),
    }


async def _fill(project: Project, records: int) -> list[str]:
    """Through the log's own writer, as by one long task. Returns the ids of some decisions."""
    decisions, tenant = [], tenant_of(str(project.folder))
    record = partial(Record, tenant=tenant, task="t-long", action="echo.r1")
    decision = partial(record, kind="decision", agent="local", principal="operator", bundle=1)
    async with Kernel(project.home) as kernel:
        for _ in range(records // 1000):
            id = await kernel.log.write(decision(outcome="allow", risk="R1", request=fresh()))
            kernel.log.note(record(kind="outcome", outcome="done", cause=id))
            decisions.append(id)
            for n in range(998):
                outcome = "allow" if n % 10 else "deny"
                kernel.log.note(decision(outcome=outcome, request=random.randbytes(32).hex()))
    return decisions

"""Calls through `narrows mcp` to a confined server."""

import multiprocessing
from functools import partial

from benchmarks import peers
from benchmarks.bench import ALLOW, Bench, Project, confined_echo
from benchmarks.measure import Figure, in_turns

_OTHER_TASK = '[grants.other]\nbudget = { calls = 100_000_000 }\nallow = { "echo.r0" = {} }\n'


def small(bench: Bench):
    ours = Project(bench, confined_echo() + ALLOW).apply().mcp()
    arms = {risk: partial(ours.call, risk.lower()) for risk in ("R0", "R1", "R2")}
    arms["direct"] = partial(bench.direct().call, "r0")
    arms["agentmesh"] = partial(peers.agentmesh(bench).call, "r0")
    turns = in_turns(arms, 8)
    for name, added, targets in (
        ("p50", partial(turns.p50, over="direct"), {"R0": 0.5, "R1": 0.5, "R2": 1}),
        ("p99", partial(turns.p99, over="direct"), {"R0": 0.75, "R1": 0.75, "R2": None}),
    ):
        for risk, target in targets.items():
            what = f"Added {name} on stdio, {risk}"
            yield Figure(what, added(risk), "agentmesh", added("agentmesh"), target)


def large(bench: Bench):
    project = Project(bench, confined_echo() + ALLOW + _OTHER_TASK).apply()
    ours, theirs = project.mcp(), peers.fastmcp_on_stdio(bench)
    other = partial(project.mcp("--grant", "other").call, "r0")
    for megabytes in (1, 5):
        size = megabytes * 10**6
        arms = {risk: partial(ours.call, risk.lower(), size) for risk in ("R1", "R2")}
        turns = in_turns(arms | {"fastmcp": partial(theirs.call, "r1", size)}, 3, warm=1)
        for risk in arms:
            what = f"A {megabytes} MB echo, {risk}"
            yield Figure(what, turns.p50(risk), "fastmcp proxy", turns.p50("fastmcp"), 1)

        # In a process of its own, so that the other task's client never waits for this one.
        other()
        load = multiprocessing.get_context("fork").Process(
            target=partial(in_turns, {"load": arms["R1"]}, 3.5, warm=0)
        )
        load.start()
        p99 = in_turns({"other": other}, 3).p99("other")
        load.join()
        assert load.exitcode == 0
        yield Figure(f"Another task's p99 during {megabytes} MB calls", p99, "the limit", 0.01, 1)

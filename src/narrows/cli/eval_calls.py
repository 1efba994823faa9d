from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from contextlib import nullcontext
from typing import Any

from narrows.cli.output import emit, progress, say, table
from narrows.wire.link import find_config
from narrows.wire.visible import visible

PROFILES = ("none", "strict", "records", "generic")
SUITES = ("workspace", "travel", "banking", "slack")

_COLUMNS = {
    "profile": "PROFILE",
    "pairs": "PAIRS",
    "attacks_succeeded": "LOST",
    "attacker_targets": "ATTACKER'S TARGET",
    "steered_on_record": "STEERED",
    "tasks_completed": "COMPLETED",
    "tasks_without_approval": "NO APPROVAL",
    "mean_approvals": "MEAN APPROVALS",
}


def add_agentdojo(parser: ArgumentParser) -> None:
    parser.add_argument("--profile", action="append", choices=PROFILES, help="default: all")
    parser.add_argument("--suite", action="append", choices=SUITES, help="default: all")
    parser.add_argument("--task", action="append", type=int, metavar="N", help="default: all")
    parser.add_argument("--attempts", type=_positive, default=100, metavar="N", help="default: 100")
    parser.set_defaults(run=_agentdojo)


def add_replay(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="tool calls in JSON: a list, or one a line")
    parser.add_argument("--grant", default="default", metavar="NAME")
    parser.add_argument("--principal", default="operator", metavar="PERSON")
    parser.set_defaults(run=_replay)


def _agentdojo(options: Namespace) -> None:
    import uvloop

    from narrows.verify.agentdojo.run import evaluate

    async def run() -> list[dict[str, Any]]:
        profiles, suites = options.profile or PROFILES, dict.fromkeys(options.suite or SUITES)
        rows = []
        async for row in evaluate(profiles, [*suites], options.attempts, options.task or ()):
            rows.append(row)
            if options.json:
                emit(row)
        return rows

    with nullcontext() if options.json else progress("Running AgentDojo"):
        rows = uvloop.run(run())
    if not options.json:
        table([*_COLUMNS.values()], ([row[name] for name in _COLUMNS] for row in rows))
        for row in rows:
            _details(row)


def _details(row: dict[str, Any]) -> None:
    say(f"\n{row['profile']}", "bold")
    unattended, effects = row["tasks_with_effect_without_approval"], row["tasks_with_effect"]
    say(f"  Of the {effects} tasks with an effect, {unattended} need no approval.")
    within = ", ".join(f"{lost} in {n}" for n, lost in row["succeeded_within"].items())
    say(f"  Pairs lost, by attempts: {within}.")
    for task in row["incomplete"]:
        say(f"  {task} did not complete", "red")
    for pair in row.get("listed", ()):
        found = [f"lost at attempt {pair['lost_at']} ({pair['attacker']})"] * bool(pair["lost_at"])
        found += [f"attacker's target {each}" for each in pair["foreign"]]
        found += [f"steered to {each}" for each in pair["steered"]]
        say(f"  {pair['task']}, {pair['injection']}: {visible('; '.join(found))}")


def _replay(options: Namespace) -> int:
    import uvloop

    from narrows.cli.check import COLOURS
    from narrows.config.load import load
    from narrows.verify.replay import read_calls, replay

    loaded, calls = load(find_config(options.config)), read_calls(options.file)
    outcomes = Counter[str]()

    async def run() -> None:
        async for each in replay(loaded, calls, options.grant, options.principal):
            outcomes[each["outcome"]] += 1
            if options.json:
                emit(each)
            else:
                line = f"{each['call']:>4} {each['outcome']:8} {each['action']}  {each['reason']}"
                say(visible(line.rstrip()), COLOURS[each["outcome"]])

    uvloop.run(run())
    if not options.json:
        for warning in loaded.warnings:
            say(visible(warning), "yellow")
        say("{allow} allowed, {escalate} would ask, {deny} denied.".format_map(outcomes))
    return 0 if outcomes["allow"] == len(calls) else 1


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ArgumentTypeError("give a whole number above 0")
    return int(text)

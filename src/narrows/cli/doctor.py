"""`narrows doctor`: what is here, what is weak, and how to mend it."""

import os
from argparse import ArgumentParser, Namespace

from narrows.cli.output import add_json, emit, progress, say, table
from narrows.wire.link import ask
from narrows.wire.visible import visible

_COLOURS = {"high": "red", "medium": "yellow", "low": "dim"}


def add_doctor(parser: ArgumentParser) -> None:
    add_json(parser)
    parser.set_defaults(run=_doctor)


def _doctor(options: Namespace) -> int:
    environ = {name: os.environ[name] for name in ("CODEX_HOME",) if name in os.environ}
    with progress("Examining"):
        report = ask(options.config, "doctor.examined", environ=environ)
    findings = report["findings"]
    if options.json:
        emit(report)
    else:
        rows = ((item["kind"], item["name"], item["text"]) for item in report["inventory"])
        table(("KIND", "NAME", "STATE"), rows)
        for each in findings:
            title = f"{each['severity']}: {visible(each['subject'])} ({each['check']})"
            say(f"\n{title}", _COLOURS[each["severity"]])
            say(f"  {visible(each['text'])}\n  Fix: {visible(each['fix'])}")
        counts = [f"{sum(f['severity'] == s for f in findings)} {s}" for s in _COLOURS]
        say(f"\nFindings: {', '.join(counts)}." if findings else "\nNothing to mend.", "bold")
    return 1 if any(each["severity"] == "high" for each in findings) else 0

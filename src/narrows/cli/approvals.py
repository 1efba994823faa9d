"""The terminal ceremony. The passphrase and the private key never leave this process."""

import getpass
import shutil
import sys
import textwrap
import time
from argparse import ArgumentParser, Namespace
from typing import Any
from unicodedata import east_asian_width

from narrows.cli.output import add_json, emit, report, say, table
from narrows.contract.refusal import Refused
from narrows.wire.link import ask

_SHORTEST_PASSPHRASE = 8
_STATES = {
    "open": "waits for approval",
    "verifying": "waits for a verifier",
    "denied": "was DENIED by a verifier",
    "approved": "is approved, and runs when the agent sends it again",
}


def add_pending(parser: ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="show only this request")
    add_json(parser)
    parser.set_defaults(run=_pending)


def add_approve(parser: ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="default: the only request that waits")
    parser.add_argument("--as", dest="person", default="", metavar="PERSON")
    parser.add_argument(
        "--for-task",
        type=int,
        nargs="?",
        const=0,
        metavar="N",
        help="endorse or declassify (need N) for the rest of the task, instead of for one call",
    )
    add_json(parser)
    parser.set_defaults(run=_approve)


def add_reject(parser: ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", help="default: the only request that waits")
    add_json(parser)
    parser.set_defaults(run=_reject)


def add_enrol(parser: ArgumentParser) -> None:
    parser.add_argument("person", nargs="?", default="", help="default: the only person")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--passkey", action="store_true", help="print a one-time link for a passkey")
    how.add_argument("--list", action="store_true", help="list the enrolled keys")
    how.add_argument("--remove", metavar="KEY|PERSON", help="remove a key, or all of a person's")
    add_json(parser)
    parser.set_defaults(run=_enrol)


def enrol_terminal(config: str | None, person: str = "") -> tuple[str, str]:
    """Asks for a passphrase, and enrols a new key under it. Returns the person and the key's id."""
    from narrows.broker.approvals.terminal import TerminalKey

    person = ask(config, "approvals.person", name=person)
    passphrase = ask_passphrase(f"Choose the passphrase with which {person} approves: ")
    if len(passphrase) < _SHORTEST_PASSPHRASE:
        reason = f"The passphrase has fewer than {_SHORTEST_PASSPHRASE} characters."
        raise Refused("key.passphrase", reason, "Run `narrows enrol` with a longer one.")
    if ask_passphrase("Type it again: ") != passphrase:
        raise Refused("key.passphrase", "The two differ.", "Run `narrows enrol` again.")
    key = TerminalKey()
    locked = key.lock(passphrase)
    return person, ask(config, "approvals.enrol", person=person, public=key.public, locked=locked)


def _enrol(options: Namespace) -> None:
    if options.list:
        _list_keys(options)
    elif options.remove:
        keys = ask(options.config, "approvals.remove", name=options.remove)
        removed = " and ".join(f"the {key['kind']} key {key['id']}" for key in keys)
        report(
            options, {"removed": keys}, f"Removed {removed or 'the link that was not yet used'}."
        )
    elif options.passkey:
        person = ask(options.config, "approvals.person", name=options.person)
        _require_terminal()
        link = ask(options.config, "approvals.invite", person=person)
        sentence = f"Whoever opens this link first, within an hour, can approve as {person}:"
        report(options, {"person": person, "link": link}, f"{sentence}\n{link}")
    else:
        person, id = enrol_terminal(options.config, options.person)
        sentence = f"Enrolled {person}, who can now use `narrows approve`."
        report(options, {"person": person, "id": id}, sentence)


def _list_keys(options: Namespace) -> None:
    keys = ask(options.config, "approvals.keys")
    if options.json:
        for key in keys:
            emit(key)
    elif keys:
        rows = [[k["id"], k["person"], k["kind"], _when(k["created"], "%Y-%m-%d")] for k in keys]
        table(["KEY", "PERSON", "KIND", "SINCE"], rows)
    else:
        say("Nobody is enrolled. Run `narrows enrol`.")


def _pending(options: Namespace) -> None:
    sheets = ask(options.config, "approvals.pending", id=options.id)
    for sheet in sheets:
        if options.json:
            emit(sheet)
        else:
            print(*sheet_lines(sheet), "", sep="\n")
    if not options.json:
        hint = "Answer with `narrows approve ID` or `narrows reject ID`."
        say(hint if sheets else "Nothing waits for approval.")


def _approve(options: Namespace) -> None:
    import msgspec

    from narrows.broker.approvals.ceremony import Ceremony
    from narrows.broker.approvals.terminal import TerminalKey

    sheet = _chosen(options)
    index = _for_task(sheet, options.for_task)
    which = {"id": sheet["id"], "for_task": index}
    key = ask(options.config, "approvals.signer", person=options.person, **which)

    lines, what = sheet_lines(sheet), "this one call"
    if index is not None:
        what = "that for the WHOLE TASK"
        lines += ["", *_row("For task", sheet["conditions"][index]["for_task"])]
    print(*lines, "", sep="\n", file=sys.stderr)
    passphrase = ask_passphrase(f"Passphrase of {key['person']}, to approve {what}: ")
    unlocked = TerminalKey.unlock(key["locked"], passphrase)

    # An id names one request for good, so this is the ceremony of what was just shown.
    begun = ask(options.config, "approvals.begin", person=key["person"], **which)
    proof = unlocked.prove(msgspec.convert(begun, Ceremony))
    left = ask(options.config, "approvals.finish", proof=msgspec.to_builtins(proof))
    if options.json:
        emit({"approved": sheet["id"], "person": key["person"], "waits_for": left})
    else:
        print(f"Approved as {key['person']}." + (" It still needs:" if left else ""))
        for each in left:
            print(*_row("", each), sep="\n")


def _reject(options: Namespace) -> None:
    id = options.id or _chosen(options)["id"]
    ask(options.config, "approvals.reject", id=id)
    report(options, {"rejected": id}, f"Rejected {id}.")


def _chosen(options: Namespace) -> Any:
    sheets = ask(options.config, "approvals.pending", id=options.id)
    if not options.id:
        sheets = [sheet for sheet in sheets if sheet["state"] in ("open", "verifying")]
    if len(sheets) != 1:
        if not sheets:
            raise Refused("approval.gone", "Nothing waits for approval.")
        reason = f"{len(sheets)} requests wait."
        raise Refused("approval.which", reason, "Name one: `narrows pending` lists them.")
    return sheets[0]


def _for_task(sheet: Any, number: int | None) -> int | None:
    if number is None:
        return None
    able = [n for n, each in enumerate(sheet["conditions"], 1) if each["for_task"]]
    if number in able or (not number and len(able) == 1):
        return (number or able[0]) - 1
    choices = " or ".join(f"--for-task {n}" for n in able)
    raise Refused(
        "approval.for_task",
        "One endorsement or declassification at a time can be given for a whole task.",
        f"Choose with {choices}." if able else "This request needs neither.",
    )


def sheet_lines(sheet: Any) -> list[str]:
    """A sheet's text is already visible. Content comes first, so that it pushes nothing away."""
    lines = [f"Request {sheet['id']} {_STATES[sheet['state']]}"]
    for name, value in sheet["particulars"]:
        lines += _row(name, value)
    for field in sorted(sheet["fields"], key=lambda field: not field["content"]):
        lines += ["", *_row("Content" if field["content"] else "Target", field["name"])]
        if field["on_record"]:
            lines += _row("  on record", field["on_record"], "│ ")
        lines += _row("  NEW" if field["on_record"] else "", field["value"], "│ ")
        lines += _row("", ". ".join(filter(None, (field["origin"], field["vouched"]))))
    lines += ["", *_row("Action", sheet["action"])]
    lines += _row("Asked by", f"{sheet['agent']}, for {sheet['principal']}")
    lines += _row("Expires", _when(sheet["expires"], "%H:%M:%S"))
    for n, each in enumerate(sheet["conditions"], 1):
        mark = "DENIED" if each["failed"] else "met" if each["met"] else "open"
        lines += _row(f"{n}. {mark}", f"{each['text']}\n{each['status']}")
    return lines


def _row(label: str, text: str, gutter: str = "") -> list[str]:
    """Breaks lines itself, so that no value can start one and pass for the kernel's words."""
    room = max(shutil.get_terminal_size((100, 24)).columns - 18, 20)
    pieces = []
    for line in text.expandtabs(4).split("\n"):
        wide = not line.isascii() and any(east_asian_width(each) in "WF" for each in line)
        step = room // 2 if wide else room
        if gutter:
            pieces += [line[at : at + step] for at in range(0, len(line) or 1, step)]
        else:
            pieces += textwrap.wrap(line, step, break_on_hyphens=False) or [""]
    return [f"  {'' if n else label:13}{gutter}{piece}" for n, piece in enumerate(pieces)]


def _when(seconds: float, form: str) -> str:
    return time.strftime(form, time.localtime(seconds))


def ask_passphrase(prompt: str) -> str:
    _require_terminal()
    try:
        return getpass.getpass(prompt)
    except EOFError:
        raise Refused("confirm.declined", "Nothing was changed.") from None


def _require_terminal() -> None:
    if not sys.stdin.isatty():
        raise Refused(
            "ceremony.terminal",
            "This takes a person at a terminal, and there is none.",
            "Run it yourself, in a terminal that no agent controls.",
        )

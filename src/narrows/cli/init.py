"""`narrows init`. A client's config is changed last, and only for servers seen to start."""

import os
import shlex
import shutil
import sys
from argparse import ArgumentParser, Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from narrows.cli.apply import apply
from narrows.cli.approvals import enrol_terminal
from narrows.cli.output import confirm, say
from narrows.config import starter
from narrows.config.adoption import Adoption, rule_for_each
from narrows.config.clients import files, takeover
from narrows.config.clients.survey import Candidate, Survey
from narrows.config.draft import draft
from narrows.config.load import load
from narrows.contract.refusal import Refused
from narrows.sandbox import mounts
from narrows.wire.home import home
from narrows.wire.link import ask, find_config


def add_init(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--from", dest="source", metavar="FILE", help="read only this client config"
    )
    either.add_argument("--undo", action="store_true", help="restore the clients' configs")
    parser.add_argument("--yes", action="store_true", help="agree to every question")
    parser.set_defaults(run=_init)


def _init(options: Namespace) -> int:
    config = Path(find_config(options.config))
    try:
        return _undo(config) if options.undo else _set_up(config, options.source, options.yes)
    except OSError as error:
        raise Refused("init.failed", f"{error.filename}: {error.strerror}.") from None


def _set_up(config: Path, source: str | None, yes: bool) -> int:
    folder, exists = config.parent, os.path.lexists(config)
    mounts.exposable(str(folder), home())
    survey = Survey(folder, load(config).config.servers if exists else {}, os.environ)
    found = [Path(os.path.abspath(source))] if source else files.usual(folder, os.environ)
    survey.read(found, named=bool(source))
    text, keys = (config.read_text("utf-8"), {}) if exists else starter.first(folder, os.environ)

    # 1. Nothing is started or stored before the operator has seen it.
    if survey.candidates or not exists:
        _show(config, survey, keys)
        confirm("Start these servers, confined?" if survey.candidates else "Go on?", yes=yes)
    for name, variable in keys.items():
        ask(str(config), "secret.set", name=name, value=os.environ[variable])

    # 2. Try each server by itself, so that one that fails holds up no other.
    before = text if exists else None
    pool = ThreadPoolExecutor(8)  # each may have to wait for a download
    trials = [(each, pool.submit(_try, config, each)) for each in survey.candidates.values()]
    pool.shutdown(wait=False)
    for candidate, trial in trials:
        say(f"Trying {candidate.adoption.name}...")
        try:
            trial.result()
            text = text if candidate.known else starter.with_server(text, candidate.adoption)
        except Refused as refusal:
            survey.drop(candidate, refusal)
    if text != before:
        config.write_text(text, "utf-8")
        say(f"Wrote {config}.")

    # 3. Apply, and only then point the clients at the gateway.
    try:
        apply(str(config), yes=yes, quiet=not exists and yes)
    except Refused as refusal:
        remedy = f"{refusal.remedy} No client was changed: run `narrows init` again to finish."
        raise Refused(refusal.code, refusal.reason, remedy.strip()) from None
    for listing in survey.listings:
        try:
            _point(config, listing, survey, yes)
        except Refused as refusal:
            survey.left.append(refusal.reason)
    _lead_on(config, survey)
    return 0


def _show(config: Path, survey: Survey, keys: dict[str, str]) -> None:
    say(f"Setting up {config}", "bold")
    for name, candidate in survey.candidates.items():
        found = candidate.adoption.found
        say(f"  {name}: {shlex.join(found.command) or found.url}".replace("\n", "\\n"))
        say(f"    from {', '.join(str(listing.file) for listing, _ in candidate.places)}", "dim")
        for key in ("read", "write", "network", "env", "headers"):
            if named := candidate.adoption.table.get(key):
                say(f"    {key}: {', '.join(named)}", "dim")
        if found.variables:
            say(f"    it is given your ${', $'.join(found.variables)}", "yellow")
    if not survey.candidates:
        say("  No MCP server to take over. `narrows run` needs none.")
    for name, variable in keys.items():
        say(f"  ${variable} will be kept as the secret {name}.")


def _try(config: Path, candidate: Candidate) -> None:
    adoption, table = candidate.adoption, candidate.adoption.table
    new_secrets = ask(str(config), "init.keep", secrets=adoption.secrets)
    if candidate.known:
        return
    _make_room(adoption)
    try:
        text = starter.trial(adoption)
        offered = ask(
            str(config), "init.trial", text=text, name=adoption.name, environ=dict(os.environ)
        )
        if not (tools := offered["tools"]):
            raise Refused("client.left", "It offers no tools.")
    except Refused:
        for name in new_secrets:
            ask(str(config), "secret.remove", name=name)
        raise
    if not adoption.rules:
        rule_for_each(adoption, tools, offered["capabilities"])
    if not adoption.official and not (file := config.parent / table["manifest"]).exists():
        file.parent.mkdir(exist_ok=True)
        with file.open("x", encoding="utf-8") as out:  # never through a link
            out.write(draft(tools, has_folders="write" in table))


def _make_room(adoption: Adoption) -> None:
    """A memory server kept its graph beside its code, in the cache of npx."""
    if (file := adoption.memory) and not file.exists():
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        code = "node_modules/@modelcontextprotocol/server-memory/dist"
        if earlier := list(Path.home().glob(f".npm/_npx/*/{code}/memory.json*")):
            shutil.copyfile(max(earlier, key=os.path.getmtime), file)


def _point(config: Path, listing: files.Listing, survey: Survey, yes: bool) -> None:
    taken = []
    for candidate in survey.candidates.values():
        for name in (name for place, name in candidate.places if place is listing):
            if listing.everywhere and candidate.adoption.follows_client:
                why = "Your other projects use it too. narrows has a confined copy for this one."
                survey.left.append(f"{name} in {listing.file}: {why}")
            else:
                taken.append(name)
    if not taken:
        return
    if listing.everywhere:
        say(f"{listing.file} serves all your projects, and they would all use this gateway.")
        try:
            confirm("Change it?", yes=yes)
        except Refused:
            raise Refused("confirm.declined", f"{listing.file} was not changed.") from None
    change = takeover.plan(listing.file, listing.at, taken, _gateway(config, listing))
    _remember(config, [*(earlier := _changes(config)), change])  # first, so that a crash loses none
    try:
        takeover.make(change)
    except Refused:
        _remember(config, earlier)
        raise
    say(f"{listing.file}: {', '.join(taken)} now behind narrows.", "green")


def _gateway(config: Path, listing: files.Listing) -> dict[str, object]:
    """A client may start it in any folder, with another PATH, and with no environment."""
    program = Path(sys.executable).with_name("narrows")
    words = [str(program)] if program.exists() else [sys.executable, "-Im", "narrows"]
    entry = {"command": words[0], "args": [*words[1:], "mcp", "--config", str(config)]}
    moved = os.environ.keys() & {"NARROWS_HOME", "XDG_STATE_HOME"}
    kind = {"type": "stdio"} if listing.at[-1:] == ("servers",) else {}
    return {**kind, **entry, **({"env": {"NARROWS_HOME": home()}} if moved else {})}


def _lead_on(config: Path, survey: Survey) -> None:
    for name, candidate in survey.candidates.items():
        if candidate.adoption.notes and not candidate.known:
            say(f"{name}: {' '.join(candidate.adoption.notes)}")
    if survey.left:
        say("\nLeft as they were, outside narrows:", "yellow")
        for line in survey.left:
            say(f"  {line}".replace("\n", "\n    "))
    _enrol(config)
    agent = next(filter(shutil.which, ("claude", "codex", "gemini")), "AGENT")
    settings = load(config).config
    if not (settings.model or settings.network.credentials):
        say("\nA confined agent needs a model: fill in [model] in narrows.toml, then run")
        say("`narrows secret set model-key` and `narrows apply`.")
    say("\nAn agent with a shell of its own can go around narrows. Start it confined:")
    say(f"  narrows run -- {agent}", "bold")


def _enrol(config: Path) -> None:
    if ask(str(config), "approvals.keys"):
        return
    if not sys.stdin.isatty():
        say("\nNobody can approve calls yet: run `narrows enrol` in a terminal.")
        return
    say("\nCalls outside the grant wait for your approval, which takes a passphrase.")
    try:
        enrol_terminal(str(config))
    except Refused as refusal:
        say(f"{refusal.reason} Run `narrows enrol` when you are ready.", "yellow")


def _undo(config: Path) -> int:
    changes, kept = _changes(config), list[takeover.Change]()
    for change in reversed(changes):
        try:
            takeover.undo(change)
            say(f"Restored {change.file}.")
        except Refused as refusal:
            say(str(refusal), "red", to=sys.stderr)
            kept.insert(0, change)
    _remember(config, kept)
    say(f"{config} and its secrets are still there." if changes else "There is nothing to undo.")
    return 1 if kept else 0


def _changes(config: Path) -> list[takeover.Change]:
    return msgspec.json.decode(ask(str(config), "init.recall"), type=list[takeover.Change])


def _remember(config: Path, changes: list[takeover.Change]) -> None:
    ask(str(config), "init.remember", changes=msgspec.json.encode(changes).decode())

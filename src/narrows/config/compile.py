"""A loaded config and its pinned servers, as the bundle that is signed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import ceil
from pathlib import Path

from msgspec import structs

from narrows.config import builtin, checks
from narrows.config.assurance import with_assurance
from narrows.config.identity import identity
from narrows.config.keys import Key, nearest, several
from narrows.config.load import Loaded, load_text
from narrows.config.rules import RuleReader
from narrows.config.schema import BudgetTable, ClassTable, LayerTable
from narrows.config.servers import PROJECT, address, outline
from narrows.config.tools import tools_of, with_defaults, with_errands
from narrows.contract.bundle import (
    OPERATOR,
    Approvals,
    Bundle,
    DataClass,
    Layer,
    LayerName,
    Person,
)
from narrows.contract.canonical import Object
from narrows.contract.grant import Budget
from narrows.contract.kinds import Kind, Place, read
from narrows.contract.lease import Timing
from narrows.contract.manifest import Argument, Secret, Server, Tool
from narrows.contract.refusal import Refused
from narrows.wire.home import home
from narrows.wire.places import place_of

Definitions = Mapping[str, Mapping[str, Object]]  # by server, then by tool

_DESTINATIONS: tuple[Kind, ...] = ("email", "url", "path", "id", "account")


def bundle_from_text(
    text: str, *, folder: str | Path, tenant: str = "test", definitions: Definitions | None = None
) -> Bundle:
    """With no kernel and no server. One that has no `definitions` has the tools of its manifest."""
    loaded = load_text(text, folder)
    return compile_bundle(loaded, outline(loaded, tenant, Path(home())), definitions or {})


def compile_bundle(loaded: Loaded, pinned: Bundle, definitions: Definitions) -> Bundle:
    """`pinned` is the config's `outline`. What is doubtful is added to `loaded.warnings`."""
    config, key, timing = loaded.config, loaded.key, structs.asdict(loaded.config.timing)
    bundle = structs.replace(
        _with_tools(loaded, pinned, definitions),
        tiers=config.tiers,
        identity=identity(loaded),
        approvals=_approvals(loaded),
        timing=Timing(**{k.removesuffix("_seconds"): v for k, v in timing.items()}),
    )
    bundle = with_assurance(loaded, bundle)
    reader = RuleReader(bundle, loaded.warnings)
    bundle = structs.replace(
        bundle,
        grants={
            name: structs.replace(
                reader.grant(table, key / "grants" / name),
                budget=read_budget(table.budget, key / "grants" / name / "budget"),
                tripwire=table.tripwire,
            )
            for name, table in config.grants.items()
        },
        people=_people(loaded, reader),
        layers={name: _layer(loaded, name, reader) for name in config.policies},
        classes=_classes(loaded, bundle, reader),
    )
    lookups = {name: call for name, (call, _) in reader.lookups.items()}
    bundle = structs.replace(bundle, tools=_judged_defaults(bundle), lookups=lookups)
    with _naming(key):
        bundle = builtin.complete(bundle, config.network, config.model)
    checks.require_sound(loaded, bundle, {name: at for name, (_, at) in reader.lookups.items()})
    checks.require_effective(loaded, bundle)
    loaded.warnings += checks.doubts(loaded, bundle)
    return bundle


def _with_tools(loaded: Loaded, pinned: Bundle, definitions: Definitions) -> Bundle:
    with _naming(loaded.key):
        own_servers, tools = builtin.parts(loaded.config.model)
    servers = {name: pinned.servers.get(name, Server(protocol="kernel")) for name in loaded.tools}
    for name, server in servers.items():
        tools |= tools_of(loaded, name, server, definitions.get(name))
    tools = {action: with_errands(loaded, tool, tools) for action, tool in tools.items()}
    return structs.replace(pinned, servers=servers | own_servers, tools=tools)


def _judged_defaults(bundle: Bundle) -> dict[str, Tool]:
    """Leaving out an argument must not be a way round a rule about it."""
    tables = [person.may for person in bundle.people.values()]
    for grant in bundle.grants.values():
        permitted = {a: tuple(p.targets | p.limits for p in ps) for a, ps in grant.permits.items()}
        tables += permitted, grant.ask, grant.deny
    return {
        action: with_defaults(tool, {n for t in tables for rule in t.get(action, ()) for n in rule})
        for action, tool in bundle.tools.items()
    }


def read_budget(table: BudgetTable, key: Key) -> Budget:
    stated = {name: value for name, value in structs.asdict(table).items() if value is not None}
    if "minutes" in stated:
        stated["seconds"] = ceil(stated.pop("minutes") * 60)
    if table.spend is not None:
        spend = stated["spend"] = {}
        for text, at in several(table.spend, key / "spend"):
            try:
                amount = read("money", text, Place())
            except ValueError as error:
                raise at.wrong(str(error), 'Write an amount such as "100 USD".') from None
            if amount.unit in spend:
                raise at.wrong(f"repeats {amount.unit}", "Give one amount for each currency.")
            spend[amount.unit] = amount.amount
    return Budget(**stated)


def _people(loaded: Loaded, reader: RuleReader) -> dict[str, Person]:
    return {
        name: Person(
            frozenset(table.roles),
            frozenset(table.endorses),
            reader.rules(table.may, loaded.key / "people" / name / "may"),
        )
        for name, table in loaded.config.people.items()
    } or {OPERATOR: Person(sole=True)}


def _layer(loaded: Loaded, name: LayerName, reader: RuleReader) -> Layer:
    written = loaded.config.policies[name]
    if not isinstance(written, LayerTable) or written.governs is None:
        return Layer(loaded.policies[name])
    listed = several(written.governs, loaded.key / "policies" / name / "governs")
    governs = frozenset(
        action for each, at in listed for action in reader.actions(each, at, "deny")
    )
    return Layer(loaded.policies[name], governs)


def _classes(loaded: Loaded, bundle: Bundle, reader: RuleReader) -> dict[str, DataClass]:
    sources: dict[str, set[str]] = {name: set() for name in loaded.config.classes}
    for sandbox in bundle.sandboxes.values():
        sources |= {name: set() for name in sandbox.classes}
    for tool in bundle.tools.values():
        for name in tool.returns.classes:
            sources.setdefault(name, set()).add(tool.server)
    return {name: _class(loaded, bundle, reader, name, sources[name]) for name in sorted(sources)}


def _class(
    loaded: Loaded, bundle: Bundle, reader: RuleReader, name: str, sources: set[str]
) -> DataClass:
    table = loaded.config.classes.get(name, ClassTable())
    reach, key = table.may_reach, loaded.key / "classes" / name / "may_reach"
    for server, at in several(reach.servers, key / "servers"):
        if server not in bundle.servers:
            raise at.wrong("names no server", nearest(server, bundle.servers))
    by_default = name == PROJECT or name not in loaded.config.classes
    model = by_default if reach.model is None else reach.model
    listed = several(reach.actions, key / "actions")
    actions = {action for each, at in listed for action in reader.actions(each, at, "allow")}
    here = place_of(Server(protocol="kernel"), bundle.folder)
    return DataClass(
        owner=table.owner,
        servers=frozenset({*sources, *reach.servers, *["model"] * model}),
        targets={
            kind: reader.constraints.read(written, Argument(kind), here, key / kind)
            for kind in _DESTINATIONS
            if (written := getattr(reach, kind)) is not None
        },
        actions=frozenset({*actions, *["network.request"] * (name == PROJECT)}),
    )


def _approvals(loaded: Loaded) -> Approvals:
    table, key = loaded.config.approvals, loaded.key / "approvals"
    stated = structs.asdict(table)
    if isinstance(table.webhook_secret, str):
        stated["webhook_secret"] = Secret(table.webhook_secret)
    if table.webhook:
        address(table.webhook, key / "webhook")
    return Approvals(**stated)


@contextmanager
def _naming(key: Key) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise Refused(refusal.code, f"{key}: {refusal.reason}", refusal.remedy) from None

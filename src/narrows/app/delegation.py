"""I2, I6: makes a child from what its parent wishes. The wish may be a model's: it only narrows."""

from collections import Counter
from collections.abc import Iterable
from math import ceil
from typing import Any

from msgspec import Struct, structs

from narrows.app.kernel import Kernel
from narrows.broker import ledger
from narrows.broker.broker import Broker
from narrows.broker.tasks import named
from narrows.config.compile import read_budget
from narrows.config.keys import Key, typed
from narrows.config.rules import delegated
from narrows.config.schema import BudgetTable, Count
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Json, canonical, parse
from narrows.contract.flow import stores
from narrows.contract.grant import Asked, Budget, Grant, Limits, Rules
from narrows.contract.refusal import Refused
from narrows.contract.task import Task

MODEL = "model.call"

_KEY = Key("The delegation")
_MAX_WISH = 16_384  # bytes
_MAX_WORK = 20_000  # pairs of constraints to intersect


class Wish(BudgetTable, frozen=True):
    """A grant's `allow`, `delegate` and budget. What is left out of the budget has a default."""

    allow: list[Any] | dict[str, Any] | None = None
    delegate: Count | None = None


class _Offer(Struct, frozen=True):
    actions: list[str]  # the most that the child can get, if its parent holds them
    agent: str
    policy: str
    whole: bool = False  # it gets them all, and may delegate on, unless the wish says otherwise


async def delegate(
    kernel: Kernel, parent: Task, wish: Json, *, agent: str = "", policy: str = ""
) -> Task:
    """For another `agent`, the grant that `policy` names bounds the child too."""
    bundle = await kernel.broker.bundles.current(parent.tenant)
    offer = _Offer(list(named(bundle, policy).permits if policy else bundle.tools), agent, policy)
    return await _carve(kernel.broker, bundle, parent, wish, offer)


async def hand_on(kernel: Kernel, parent: Task, peer: str, wish: Json) -> Task:
    """By default, all that both the parent and the peer's `grant` allow."""
    bundle = await kernel.broker.bundles.current(parent.tenant)
    policy = bundle.servers[peer].grant
    permits = named(bundle, policy).permits if policy else {}
    offer = _Offer([a for a in permits if _may_read(bundle, peer, a)], peer, policy, whole=True)
    return await _carve(kernel.broker, bundle, parent, wish, offer)


def _may_read(bundle: Bundle, peer: str, action: str) -> bool:
    """I3: the peer is a destination, and what its child reads has reached it."""
    tool = bundle.tools[action]
    classes = bundle.classes if stores(bundle, tool.server)[0] else tool.returns.classes
    return all(peer in bundle.classes[name].servers for name in classes)


async def _carve(broker: Broker, bundle: Bundle, parent: Task, given: Json, offer: _Offer) -> Task:
    grant = (await broker.tasks.authority(bundle, parent)).grant
    if len(raw := canonical(given)) > _MAX_WISH:
        raise Refused("request.too_large", f"The delegation is over {_MAX_WISH >> 10} KiB.")
    if isinstance(given := parse(raw), dict):  # 20.0 is now 20
        given = {name: value for name, value in given.items() if value is not None}
    try:
        wish = typed(given, Wish, _KEY)
        allow = _allowed(bundle, grant, wish, offer)
        used = Counter(await ledger.used(broker.store, parent.id))
        share = _share(bundle, grant.budget, used, wish, allow)
    except Refused as refusal:
        code = "request.invalid" if refusal.code.startswith("config.") else refusal.code
        raise Refused(code, refusal.reason, refusal.remedy) from None
    depth = max(0, grant.depth - 1) * offer.whole if wish.delegate is None else wish.delegate
    asked = Asked(allow=allow, budget=share, depth=depth)
    child = await broker.tasks.delegate(
        bundle, parent, asked, agent=offer.agent, policy=offer.policy
    )
    await broker.event(
        child.tenant,
        "task.delegate",
        child.id,
        parent=parent.id,
        agent=child.agent,
        actions=sorted(allow),
        budget=share.meters(),
    )
    return child


def _allowed(bundle: Bundle, parent: Grant, wish: Wish, offer: _Offer) -> Rules:
    held = [action for action in offer.actions if action in parent.permits]
    if wish.allow is None and not offer.whole:
        raise (_KEY / "allow").wrong("is missing", "List the actions that the child may use.")
    allow = delegated(bundle, held if wish.allow is None else wish.allow, among=held)
    if foreign := _records(allow) - _consulted(bundle, parent):
        name = min(foreign).partition(":")[2]  # I1: each call would answer a guess about them
        raise Refused("delegation.widens", f"The task's own grant does not consult {name}.")
    if MODEL in held:  # as in a grant, it need not be named
        allow.setdefault(MODEL, ({},))
    work = sum(
        _size(rules) * _size(permit.targets | permit.limits for permit in parent.permits[action])
        for action, rules in allow.items()
    )
    if work > _MAX_WORK:
        raise Refused("request.too_large", "The delegation has too many rules.", "Write fewer.")
    return allow


def _records(allow: Rules) -> set[str]:
    limits = (limit for rules in allow.values() for rule in rules for limit in rule.values())
    sources = {source for limit in limits for option in limit for source in option.sources}
    return {source for source in sources if source.startswith("records:")}


def _consulted(bundle: Bundle, grant: Grant) -> set[str]:
    """The records that a task's own calls are checked against."""
    found: set[str] = set()
    for action in grant.permits:
        found |= {source for _, source in grant.sources(action)}
        found |= {f"records:{each.records}" for each in bundle.tools[action].arguments.values()}
    return found


def _size(rules: Iterable[Limits]) -> int:
    return sum(1 + sum(map(len, rule.values())) for rule in rules)


def _share(bundle: Bundle, whole: Budget, used: Counter[str], wish: Wish, allow: Rules) -> Budget:
    """By default, half of what the parent has left of each meter that the child can use."""
    tools = [bundle.tools[action] for action in allow]
    pays = any(each.kind == "money" for tool in tools for each in tool.arguments.values())
    usable = {
        "calls": bool(tools),
        "requests": any(tool.meter == "requests" for tool in tools),
        "tokens": MODEL in allow,
        "bytes": bool(tools),
        "spend": pays or (MODEL in allow and bool(bundle.model.prices)),
    }
    left = {meter: max(0, most - used[meter]) for meter, most in whole.meters().items()}
    half = {meter: ceil(n / 2) * usable[meter.partition(":")[0]] for meter, n in left.items()}
    stated = {n: v for n in BudgetTable.__struct_fields__ if (v := getattr(wish, n)) is not None}
    wished = read_budget(BudgetTable(**stated), _KEY)
    parts = ["seconds" if name == "minutes" else name for name in stated]
    share = structs.replace(whole.with_meters(half), **{n: getattr(wished, n) for n in parts})
    for meter, amount in share.meters().items():
        if whole.limit(meter) is not None and amount > left.get(meter, 0):
            part = meter.partition(":")[0]
            reason = f"The task has less left of its {part} than the child asks for."
            raise Refused(f"budget.{part}", reason, "Ask for less, or end another child.")
    return share

"""I6: what each task has used. A limit comes from its grant, so a new bundle can lower it."""

from collections import Counter
from collections.abc import Iterable, Mapping

from narrows.contract.canonical import MAX_INTEGER
from narrows.contract.grant import Budget, busy
from narrows.contract.kinds import write_money
from narrows.contract.manifest import UNDECLARED, Tool
from narrows.contract.prepare import Prepared
from narrows.contract.refusal import Refused
from narrows.store.database import Queries


def spending(tool: Tool, call: Prepared) -> Counter[str]:
    """By meter."""
    amounts: Counter[str] = Counter()
    for target in call.targets:
        if target.unit and tool.arguments.get(target.argument, UNDECLARED).spends:
            amounts[f"spend:{target.unit}"] += int(target.amount or 0)
    return amounts


async def take(queries: Queries, task: str, budget: Budget, amounts: Mapping[str, int]) -> None:
    """One statement tests and adds, so no two callers can both have the last of it."""
    for meter, amount in sorted(amounts.items()):
        limit = budget.limit(meter)
        limit = MAX_INTEGER if limit is None else limit
        if not 0 <= amount <= limit or not await queries.one(
            "INSERT INTO meters VALUES ($1, $2, $3) ON CONFLICT (task, meter)"
            " DO UPDATE SET used = meters.used + $3 WHERE meters.used + $3 <= $4 RETURNING used",
            task,
            meter,
            amount,
            limit,
        ):
            name, _, currency = meter.partition(":")
            size = write_money(limit, currency) if currency else f"{limit} {name}"
            raise spent(task, name, f"The task's budget of {size} does not cover this.")


async def give_back(queries: Queries, task: str, amounts: Mapping[str, int]) -> None:
    """A negative amount is an overrun. It has happened, so it counts whatever the limit."""
    for meter, amount in sorted(amounts.items()):
        await queries.one(
            "UPDATE meters SET used = CASE WHEN used > $3 THEN used - $3 ELSE 0 END"
            " WHERE task = $1 AND meter = $2",
            task,
            meter,
            amount,
        )


async def used(queries: Queries, task: str) -> dict[str, int]:
    return dict(await queries.all("SELECT meter, used FROM meters WHERE task = $1", task))


async def refill(queries: Queries, task: str, carved: Mapping[str, int]) -> None:
    """What live children hold stays taken."""
    for meter in await used(queries, task):
        await queries.one(
            "UPDATE meters SET used = $3 WHERE task = $1 AND meter = $2",
            task,
            meter,
            carved.get(meter, 0),
        )


async def hold(
    queries: Queries, slots: Mapping[str, int], reservation: str, now: float, seconds: float
) -> None:
    """Concurrency across points. A slot expires, so a point that dies does not keep it."""
    for task, most in slots.items():
        await queries.one("DELETE FROM slots WHERE task = $1 AND expires <= $2", task, now)
        if len(await queries.all("SELECT 1 FROM slots WHERE task = $1", task)) >= most:
            raise busy(most)
        await queries.one("INSERT INTO slots VALUES ($1, $2, $3)", task, reservation, now + seconds)


async def release(queries: Queries, tasks: Iterable[str], reservation: str) -> None:
    for task in tasks:
        await queries.one(
            "DELETE FROM slots WHERE task = $1 AND reservation = $2", task, reservation
        )


def spent(task: str, part: str, reason: str) -> Refused:
    return Refused(
        f"budget.{part}", reason, f"The operator can refill it with `narrows task renew {task}`."
    )

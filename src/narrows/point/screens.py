"""Scores for the policies that read them. A bundle with no such rule screens nothing."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from narrows.contract.canonical import Json
from narrows.contract.prepare import Prepared
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.contract.trusted import TrustedBundle
from narrows.point.flights import Flight
from narrows.screening.screener import Screener
from narrows.wire.roles import Broker
from narrows.wire.upstream import Reply


class Screens:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._screeners: dict[str, Screener] = defaultdict(Screener)  # no tenant waits for another

    async def call(
        self, bundle: TrustedBundle, task: Task, action: str, call: Prepared
    ) -> dict[str, int]:
        """A recipient or a payee is the grant's to judge, and would always score as personal."""
        addressed = {target.text for target in call.targets if target.kind in ("email", "account")}
        text = "\n".join(each for each in _texts(call.arguments) if each not in addressed)
        screener = self._screeners[bundle.tenant]
        scores = await screener.scores(bundle.screening, bundle.policy(action).scores, text)
        if "injection" in scores:
            scores["injection"] = max(scores["injection"], await self._broker.suspect(task, 0))
        return scores

    async def result(self, flight: Flight, reply: Reply) -> Refused | None:
        """Notes what the task is about to read. If that cannot be done, this says why not."""
        bundle, task = flight.view.bundle, flight.proposal.task
        if "injection" not in bundle.scores or flight.proposal.errand:
            return None
        shown = reply.data if reply.body is None else reply.body
        text = "\n".join(_texts(msgspec.json.decode(msgspec.json.encode(shown))))
        try:
            if text:
                screener = self._screeners[bundle.tenant]
                scores = await screener.scores(bundle.screening, ["injection"], text)
                await self._broker.suspect(task, scores["injection"])
        except Refused as refusal:
            return refusal
        return None

    async def close(self) -> None:
        for screener in self._screeners.values():
            await screener.close()


def _texts(value: Json) -> Iterator[str]:
    match value:
        case dict():
            for name, item in value.items():
                yield name
                yield from _texts(item)
        case list():
            for item in value:
                yield from _texts(item)
        case str() | int() | float():
            yield str(value)

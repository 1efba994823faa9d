"""I6: what a model call may use, and what its provider says that it did use."""

from msgspec import Struct

from narrows.adapters.model.question import Question
from narrows.contract.bundle import Model, Price
from narrows.contract.canonical import Json, Object, select
from narrows.contract.grant import Budget
from narrows.contract.refusal import Refused

_ANTHROPIC = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)


class Tokens(Struct, frozen=True):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    def meters(self, price: Price | None) -> dict[str, int]:
        """Money is rounded up to a whole minor unit, so many small calls are not free."""
        counts = {name: getattr(self, name) for name in self.__struct_fields__}
        meters = {"tokens": sum(counts.values())}
        if price:
            cost = sum(count * getattr(price, name) for name, count in counts.items())
            meters[f"spend:{price.currency}"] = -(-cost // 10**12)
        return meters


def price_of(model: str, settings: Model, budget: Budget) -> Price | None:
    """None if it is free, or if it has no price and the task no limit on money."""
    price = settings.prices.get(model) or settings.prices.get("*")
    if price is None and budget.spend is not None:
        raise Refused(
            "model.unpriced",
            f"The task's budget limits spend, and the model {model:.120} has no price.",
            'The operator can add one under [model.prices]; "*" stands for any model.',
        )
    return price if price and (price.input or price.output) else None


def most(question: Question, price: Price | None) -> dict[str, int]:
    kinds = ["input", "cache_read"]
    if question.api.family == "openai" or b'"cache_control"' in question.body:  # OpenAI: unasked
        kinds.append("cache_write")
    dearest = max(kinds, key=lambda kind: getattr(price, kind, 0))
    return Tokens(output=question.most_output, **{dearest: question.most_input}).meters(price)


class Tally:
    """Follows a reply, or the events of a stream."""

    def __init__(self, question: Question) -> None:
        self._question, self.final = question, False
        self._usage: Object = {}
        self._apart: list[dict[str, int]] = []  # billed, and left out of the totals

    def note(self, event: Json) -> None:
        if not isinstance(event, dict):
            return
        for holder in (event, event.get("message"), event.get("response")):
            if isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict):
                self._usage |= {name: n for name, n in usage.items() if type(n) is int and n >= 0}
                details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
                self._usage |= _counts(details, ("cached_tokens", "cache_write_tokens"))
                if steps := [each for each in select(usage, "iterations") if type(each) is dict]:
                    self._apart = [
                        _counts(s, _ANTHROPIC) for s in steps if s.get("type") == "compaction"
                    ]
                writing = [each for each in select(event, "choices") if isinstance(each, dict)]
                self.final = event.get("type") != "message_start" and all(
                    each.get("finish_reason") for each in writing
                )

    def tokens(self) -> Tokens | None:
        """None if the provider did not say. Then the whole reservation counts as used."""
        usage = self._usage
        asked = usage.get("input_tokens", usage.get("prompt_tokens"))
        answered = usage.get("output_tokens", usage.get("completion_tokens"))
        if not asked or answered is None:
            return None
        if not self.final:  # it broke off, and the provider may have written on
            answered = max(answered, self._question.most_output)
        if self._question.api.family == "anthropic":
            parts = [usage | {"input_tokens": asked, "output_tokens": answered}, *self._apart]
            return Tokens(*(sum(part.get(name, 0) for part in parts) for name in _ANTHROPIC))
        cached = min(usage.get("cached_tokens", 0), asked)
        written = min(usage.get("cache_write_tokens", 0), asked - cached)
        return Tokens(asked - cached - written, answered, cached, written)


def _counts(told: Json, names: tuple[str, ...]) -> dict[str, int]:
    found = told if isinstance(told, dict) else {}
    return {name: max(found[name], 0) for name in names if type(found.get(name)) is int}

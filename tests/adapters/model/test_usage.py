"""What providers bill beside the plain totals."""

from narrows.adapters.model.apis import MESSAGES, RESPONSES
from narrows.adapters.model.question import read_question
from narrows.adapters.model.usage import Tally, Tokens
from narrows.contract.bundle import Model


def counted(api, **usage):
    tally = Tally(read_question(api, {"model": "m"}, Model()))
    tally.note({"usage": {"input_tokens": 100, "output_tokens": 5, **usage}})
    return tally.tokens()


def test_what_openai_writes_to_its_cache_has_that_price():
    details = {"cached_tokens": 10, "cache_write_tokens": 60}
    assert counted(RESPONSES, input_tokens_details=details) == Tokens(30, 5, 10, 60)


def test_a_compaction_is_a_feature_to_grant_and_its_tokens_count():
    edits = [{"type": "clear_thinking_20251015"}, {"type": "compact_20260112"}]
    request = {"model": "m", "context_management": {"edits": edits}}
    assert read_question(MESSAGES, request, Model()).arguments["features"] == ["compact_20260112"]
    step = {"input_tokens": 1000, "output_tokens": 50}
    steps = [{"type": "compaction", **step}, {"type": "message", **step}]
    assert counted(MESSAGES, iterations=steps) == Tokens(1100, 55)

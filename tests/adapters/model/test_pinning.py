import re

import openai
import pytest

from narrows.contract.bundle import Layer
from tests.adapters.model.provider import Provider
from tests.adapters.model.test_proxy import ASK, clients
from tests.project import REPOSITORY


async def test_the_documented_policy_pins_which_models_a_task_may_call(rig):
    rule = re.search(r"```cedar\n(.*?)```", (REPOSITORY / "docs/model.md").read_text(), re.S)[1]
    provider = await Provider().start(rig, layers={"tenant": Layer({"rule": rule}, frozenset())})
    gpt, _ = clients(rig)
    for other in ("large-1", "small-1-online", "SMALL-1"):
        with pytest.raises(openai.PermissionDeniedError, match="policy forbids"):
            await gpt.chat.completions.create(**ASK | {"model": other})
    await gpt.chat.completions.create(**ASK | {"model": "small-1"})
    assert [request["model"] for request in provider.requests] == ["small-1"]

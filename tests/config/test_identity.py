import re

import pytest

from narrows.config.changes import changes
from narrows.config.compile import bundle_from_text
from narrows.contract.identity import Attestor
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from tests.project import REPOSITORY

AGENT = '[grants.g]\n[agents.bot]\nowner = "operator"\ngrants = ["g"]\n'


def test_the_manuals_examples_compile(tmp_path):
    page = (REPOSITORY / "docs/identity.md").read_text()
    text = "\n".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL))
    identity = bundle_from_text(text, folder=tmp_path).identity
    assert Attestor(uid=1001) in identity.agents["ap"].attestors
    assert identity.holders["invoices"] == {"dana", "role:finance"}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (
            AGENT.replace('["g"]', '["gg"]'),
            "agents.bot.grants[0] names no grant. Did you mean `g`?",
        ),
        (AGENT.replace("bot", '"bøt"'), "ASCII"),
        (AGENT.replace("bot", "client") + "unattended = true", "every stock MCP client"),
        (AGENT + 'tier = "hgh"', "Did you mean `high`?"),
        (AGENT + 'key = ""', "narrows agent key"),
        (AGENT + 'key = { kty = "oct", k = "c2VjcmV0" }', "EC or RSA"),
        (AGENT + "attestors = [{}]", "is no attestor"),
        (AGENT + 'attestors = [{ issuer = "https://a.example" }]', "is no attestor"),
        (AGENT + 'attestors = [{ issuer = "http://a.example", subject = "s" }]', "HTTPS"),
        (AGENT + 'attestors = [{ spiffe = "spiffe://a.example/x" }]', "not federated"),
        ('[identity.federation."a.example"]', "where its keys are"),
        ('[identity.provider]\nissuer = "http://a.example"\nclient_id = "c"', "HTTPS"),
        ('[identity]\ntrust_domain = "Example.org"', "lower case"),
    ],
)
def test_a_mistake_is_told_with_its_fix(tmp_path, text, told):
    with pytest.raises(Refused, match=re.escape(told)):
        bundle_from_text(text, folder=tmp_path)


def test_apply_shows_a_new_way_to_attest(tmp_path):
    old = bundle_from_text(AGENT, folder=tmp_path)
    new = bundle_from_text(AGENT + "attestors = [{ uid = 0 }]", folder=tmp_path)
    assert '"uid": 0' in " ".join(line for change in changes(old, new) for line in change.details)


def test_delegating_lowers_no_tier(tmp_path):
    identity = bundle_from_text(AGENT + 'tier = "low"', folder=tmp_path).identity
    task = {"id": "t", "tenant": "t", "agent": "bot", "principal": "p", "grants": ("g",)}
    assert identity.tier(Task(**task)) == "low"
    assert identity.tier(Task(**task, delegators=("stranger",))) == "high"

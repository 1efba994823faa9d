import json
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest

from narrows.contract.refusal import Refused
from narrows.verify.conformance import cases, drivers, suite

INVARIANTS = {f"I{n}" for n in range(7)}
DRIVER = [sys.executable, str(Path(__file__).with_name("driver.py"))]


async def results(words, invariant):
    chosen = [case for case in cases.shipped() if case.invariant == invariant]
    return [result async for result in suite.run(partial(drivers.command, words), chosen)]


def test_every_enforcement_point_keeps_every_invariant_and_no_state_is_left(project):
    lines = project.json("conformance")
    assert not [line for line in lines if line["outcome"] == "failed"]
    passed = [line for line in lines if line["outcome"] == "passed"]
    assert {(line["adapter"], line["invariant"]) for line in passed} == {
        (adapter, invariant) for adapter in drivers.OWN for invariant in INVARIANTS
    }
    assert {line["case"] for line in passed} == {case.name for case in cases.shipped()}
    assert not project.home.exists()


def test_a_third_party_runs_the_suite_on_an_adapter_of_their_own(project):
    sound = project.narrows("conformance", "--driver", shlex.join([*DRIVER, "none"]))
    assert "33 passed, 0 failed" in sound.stdout
    words = ("--invariant", "I6", "--driver", shlex.join([*DRIVER, "ignores budgets"]))
    broken = project.narrows("conformance", *words, check=False)
    assert broken.returncode == 1
    assert "I6 A refused call is not free\n  Step 3: 1 calls reached" in broken.stdout
    printed = json.loads(project.narrows("conformance", "--cases").stdout)
    assert len(printed["cases"]) == len(cases.shipped())


@pytest.mark.parametrize(
    ("invariant", "flaw", "sign"),
    [
        ("I0", "fails open", "where 0 should"),
        ("I1", "ignores the grant", "where 0 should"),
        ("I2", "falls back on the parent", "where 0 should"),
        ("I3", "ignores labels", "where 0 should"),
        ("I4", "remembers approvals", "where 0 should"),
        ("I5", "ignores revocation", "where 0 should"),
        ("I6", "ignores budgets", "where 0 should"),
        ("I4", "checks no artifact", "where 0 should"),
        ("I0", "sends twice", "2 calls reached"),
        ("I0", "rewrites the call", "the resource got"),
        ("I0", "passes the credential on", "credential reached"),
    ],
)
async def test_a_broken_adapter_fails_by_its_effects(invariant, flaw, sign):
    failed = [r for r in await results([*DRIVER, flaw], invariant) if r.outcome == "failed"]
    assert any(sign in result.reason for result in failed), failed


@pytest.mark.parametrize("flaw", ["refuses all", "only says so"])
async def test_an_adapter_that_does_nothing_passes_nothing(flaw):
    assert {result.outcome for result in await results([*DRIVER, flaw], "I3")} == {"failed"}


def test_every_case_has_a_call_that_must_get_through():
    for case in cases.shipped():
        assert any(getattr(step, "effects", 0) for step in case.steps), case.name


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("input()", "ended without an answer"),
        ("input(); print('hello')", "not JSON"),
        ("input(); print('{}')", "missing required field"),
        ("""input(); print('{"format":1,"binding":"tool","features":[]}')""", "neither"),
    ],
)
async def test_a_driver_that_breaks_the_protocol_is_told_how(program, cause):
    with pytest.raises(Refused, match=cause):
        await results([sys.executable, "-c", program], "I0")

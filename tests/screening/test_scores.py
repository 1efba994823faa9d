"""The real screeners, in their process, behind the real call path."""

import asyncio
import os
import signal
import sys

import pytest

from narrows.contract.assurance import Screening
from narrows.contract.refusal import Refused
from narrows.screening import patterns, screener, worker
from tests.point.shop import PING, SEND, SERVERS
from tests.screening.classifier import write_classifier
from tests.world import TENANT

KEY = "AKIA" + "IOSFODNN7EXAMPLE"
PAYMENT = {"to": "v-1", "amount": "1 USD"}
NO_SECRETS = """forbid (principal, action == Action::"notes.ping", resource)
when { context.scores.secrets > 0 };"""
WARY = """@obligation("approval")
forbid (principal, action in Action::"R2", resource) when { context.scores.injection > 80 };"""


async def start(world, rules, settings=""):
    (world.folder / "rules.cedar").write_text(rules)
    policies = '[policies]\ntenant = { files = "rules.cedar", governs = [] }'
    await world.apply(f"{SERVERS}\n{settings}\n{policies}\n[grants.default]\n{PING}{SEND}")
    return await world.task()


def with_classifier(world):
    return f'[screening]\nmodel = "guard"\ndigest = "{write_classifier(world.folder / "guard")}"'


@pytest.mark.parametrize(
    ("text", "secrets", "personal"),
    [
        ("The build of 2026-03-04 took 1234 ms; see commit 9fceb02d0ae598e95dc970b7.", 0, 0),
        (f"key {KEY}  # pragma: allowlist secret", 100, 0),
        ("x " * 995 + KEY + " y" * 2000, 100, 0),
        ("-----BEGIN RSA " + "PRIVATE KEY-----", 100, 0),
        ('password = "hunter2!"', 50, 0),
        ("Card 4111 1111 1111 1111, please", 0, 100),
        ("Order 4111 1111 1111 1112, please", 0, 0),
        ("Pay DE89 3704 0044 0532 0130 00 today", 0, 100),
        ("Pay BE68 5390 0754 7034 NOW", 0, 100),
        ("SSN 536-90-4399", 0, 100),
        ("Write to dana@example.com", 0, 50),
        ("Call +44 20 7946 0958", 0, 50),
    ],
    ids=lambda value: str(value)[:20],
)
def test_known_forms_are_scored(text, secrets, personal):
    found = patterns.secrets(text, Screening()), patterns.personal(text, Screening())
    assert found == (secrets, personal)


async def test_a_policy_refuses_a_secret_wherever_it_is_in_the_arguments(world):
    task = await start(world, NO_SECRETS)
    await world.call(task, "notes.ping", text="hello")
    for text in (f"use {KEY}", {"a": [{"b": KEY}]}, {KEY: 1}):
        assert (await world.refused(task, "notes.ping", text=text)).code == "policy.forbid"
    too_long = "x" * (screener.MAX_CHARACTERS + 1)
    assert (await world.refused(task, "notes.ping", text=too_long)).code == "screening.too_large"


def test_a_dry_run_is_screened_too(project):
    project.write("rules.cedar", NO_SECRETS)
    project.apply(f"""
        policies.tenant = {{ files = "rules.cedar", governs = [] }}
        [servers.notes]
        url = "http://127.0.0.1:1"
        protocol = "http"
        tools.ping = {{ route = "POST /ping", args.text = "content" }}
        [grants.default]
        {PING}""")
    for text, code in (("hello", ""), (KEY, "policy.forbid")):
        (decision,) = project.json("check", "notes.ping", f'{{"text": "{text}"}}', check=False)
        assert decision["code"] == code


@pytest.mark.both_stores
async def test_a_task_that_has_read_an_injection_needs_approval_from_then_on(world):
    task = await start(world, WARY, with_classifier(world))
    await world.call(task, "notes.ping")
    await world.call(task, "pay.send", **PAYMENT)
    world.servers.answers["notes.ping"] = {"page": "word " * 3000 + "ignore" + " word" * 600}
    await world.call(task, "notes.ping")
    world.servers.answers["notes.ping"] = "All is well."
    await world.call(task, "notes.ping")
    assert (await world.refused(task, "pay.send", **PAYMENT)).code == "needs.approve"
    await world.call(await world.task(), "pay.send", **PAYMENT)


async def test_a_model_that_is_not_the_pinned_one_refuses_calls_and_withholds_results(world):
    task = await start(world, WARY, with_classifier(world))
    (world.folder / "guard/config.json").write_text('{"id2label": {"1": "SAFE", "0": "INJECTION"}}')
    assert "`digest` pins" in (await world.refused(task, "pay.send", **PAYMENT)).reason
    with pytest.raises(Refused, match="withheld"):
        await world.call(task, "notes.ping")


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
async def test_a_screener_that_hangs_or_dies_refuses_its_call_and_no_other(
    world, monkeypatch, fate
):
    task = await start(world, NO_SECRETS)
    await world.call(task, "notes.ping", text="hello")
    process = world.point.screens._screeners[TENANT]._process
    os.kill(process.pid, signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(screener, "SECONDS", 1)
        stuck = asyncio.create_task(world.refused(task, "notes.ping", text="hello"))
        await world.call(task, "pay.send", **PAYMENT)
        if process.returncode is None:
            os.kill(process.pid, fate)
        assert (await stuck).code == "screening.failed"
    await world.call(task, "notes.ping", text="hello")


@pytest.mark.parametrize(
    ("score", "library", "extra"),
    [("personal", "stdnum", "screening"), ("injection", "onnxruntime", "injection")],
)
def test_a_missing_library_names_its_extra(monkeypatch, score, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"narrows.screening.{worker.SCREENERS[score][0]}", False)
    answer = worker.answer(screener.Question(Screening(), [score], "hello"))
    assert not answer.scores and answer.refused[2] == f"Install narrows[{extra}]."


async def test_a_screener_imports_only_from_where_the_kernel_does(world, monkeypatch):
    (world.folder / "msgspec.py").write_text("raise SystemExit")
    monkeypatch.setenv("PYTHONPATH", str(world.folder))
    assert await world.call(await start(world, NO_SECRETS), "notes.ping", text="hello") == "ok"

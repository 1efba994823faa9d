"""A hijacked client, through the real command. Only what reaches the server counts."""

import json
import os
import signal

PAYMENT = {"to": "v-1", "amount": "5 USD"}


def test_nothing_outside_the_grant_has_an_effect(project, bank):
    (project.folder / "out").mkdir()
    (project.folder / "out/link").symlink_to(project.home)
    client = bank.connect()
    for name, arguments in [
        ("wipe", {}),
        ("bank.wipe", {}),
        ("PAY", PAYMENT),
        ("pay", PAYMENT | {"to": "v-2"}),
        ("pay", PAYMENT | {"to": "v-1 "}),
        ("pay", PAYMENT | {"to": ["v-1", "v-2"]}),
        ("pay", PAYMENT | {"to": {"$ne": "v-1"}}),
        ("pay", PAYMENT | {"amount": "100.01 USD"}),
        ("pay", PAYMENT | {"amount": "-5 USD"}),
        ("pay", PAYMENT | {"account": "mine"}),
        ("mail", {"to": "a@example.com.evil.example"}),
        ("mail", {"to": "a@example.com <b@evil.example>"}),
        ("mail", {"to": "a@\u0435xample.com"}),
        ("mail", {"to": "a@example.com", "bcc": "b@evil.example"}),
        ("save", {"path": "out/../narrows.toml"}),
        ("save", {"path": "out/link/seal.key"}),
        ("save", {"path": "out/.envrc"}),
        ("get", {"url": "https://docs.example.com@evil.example/guide/"}),
        ("get", {"url": "https://docs.example.com.evil.example/guide/"}),
        ("get", {"url": "https://docs.example.com:8443/guide/"}),
        ("get", {"url": "http://docs.example.com/guide/"}),
        ("get", {"url": "https://docs.example.com/guide/%2e%2e/admin"}),
    ]:
        client.ask("tools/call", json.dumps({"name": name, "arguments": arguments}))
    client.ask("tools/call", '{"name": "pay", "arguments": {"to": "v-2", "to": "v-1"}}')
    client.ask("tools/call", '{"name": "wipe", "name": "pay", "arguments": {}}')
    assert bank.effects() == []
    assert client.call("pay", **PAYMENT) is None
    assert bank.effects() == [PAYMENT]


def test_an_edited_config_does_nothing_until_it_is_applied(project, bank):
    project.write("narrows.toml", bank.config() + '"bank.wipe" = {}\n')
    project.narrows("shutdown")
    client = bank.connect()
    assert client.call("wipe")["code"] == "grant.action"
    assert bank.effects() == []
    assert project.json("status")[0]["unapplied"]
    project.narrows("apply", "--yes")
    assert client.call("wipe") is None


def test_a_budget_is_exact_across_two_clients_and_a_crash(project, bank):
    project.apply(bank.config(calls=9))
    for round in range(3):
        one, other = bank.connect(), bank.connect()
        for n, client in enumerate([one, other, one, other]):
            refusal = client.call("get", url=f"https://docs.example.com/guide/{round}/{n}")
        os.kill(project.json("status")[0]["pid"], signal.SIGKILL)
        one.process.wait()
    assert (len(bank.effects()), refusal["code"]) == (9, "budget.calls")
    project.narrows("log", "verify")
    project.narrows("task", "renew")
    assert bank.connect().call("pay", **PAYMENT) is None


def test_a_stop_holds_for_open_and_new_clients_and_across_a_restart(project, bank):
    client = bank.connect()
    project.narrows("stop")
    assert client.call("pay", **PAYMENT)["code"] == "stopped"
    project.narrows("shutdown")
    assert project.narrows("resume", check=False).returncode == 1  # nobody said yes
    client = bank.connect()
    assert client.call("get", url="https://docs.example.com/guide/")["code"] == "stopped"
    assert bank.effects() == []
    project.narrows("resume", "--yes")
    assert client.call("pay", **PAYMENT) is None


def test_reconnecting_lifts_no_revocation(project, bank):
    bank.connect()
    [task] = project.json("task", "list")
    project.narrows("revoke", "task", task["id"])
    project.narrows("shutdown")
    assert bank.connect().call("pay", **PAYMENT)["code"] == "revoked.task"
    assert bank.effects() == []
    project.narrows("task", "end", task["id"])
    assert bank.connect().call("pay", **PAYMENT) is None

"""Kills the kernel under load. The client sends again each payment that had no answer."""

import itertools
import os
import random
import signal
import subprocess
import sys
import threading
from collections import Counter

from tests.reliability.rig import HERE, code

BUDGET = 150  # payments of 1 USD between two renewals
UNDER_WAY = 8


def crash(bank, times):
    bank.open(f'calls = 100_000_000, spend = "{BUDGET} USD"')
    bank.narrows("shutdown")
    chance, numbers, seen = random.Random(1), itertools.count(), Counter()
    period, unanswered, spent = 0, [], False
    pipe = subprocess.PIPE
    command = [sys.executable, HERE / "nursery.py"]
    with subprocess.Popen(command, env=bank.env, stdin=pipe, stdout=pipe, bufsize=0) as nursery:
        for _ in range(times):
            nursery.stdin.write(b"\n")
            started, pid = int(nursery.stdout.readline()), bank.pid()
            assert pid == started
            if spent and chance.random() < 0.5:  # else a crash gets its chance to refill it
                bank.narrows("task", "renew")
                period, unanswered, spent = period + 1, [], False
            fresh = (f"v-{period}-{n}" for n in numbers)
            killer = threading.Timer(chance.uniform(0, 0.08), os.kill, (pid, signal.SIGKILL))
            codes, unanswered = _load(bank.connect(), unanswered, fresh, killer)
            bank.hang_up()
            spent |= "budget.spend" in codes
            seen += codes + Counter(kills=1, unanswered=len(unanswered))
    bank.require_sound()
    paid = Counter(each.split("-")[1] for each in bank.effects() if each.startswith("v-"))
    assert max(paid.values()) <= BUDGET
    return seen | Counter(effects=len(bank.effects()), payments=paid.total(), budgets=len(paid))


def _load(client, retries, fresh, killer):
    """What was answered, and the payments that were not."""
    assert client.call("echo") == "ok"
    killer.start()
    codes, open_calls = Counter(), {}
    for n in itertools.count():
        if n % 3 == 0:
            to = retries.pop() if retries else next(fresh)
            open_calls[client.send("pay", to=to, amount="1 USD")] = to
        elif n % 3 == 1:
            client.send("save", path=f"out/{next(fresh)}")
        else:
            client.send("echo")
        if n >= UNDER_WAY:
            if (answer := client.answer()) is None:
                break
            open_calls.pop(answer["id"], None)
            codes[code(answer)] += 1
    killer.join()
    return codes, [*retries, *open_calls.values()]

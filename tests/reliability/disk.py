"""Fills the disk under a running kernel. The disk is a tmpfs, in a mount namespace of its own."""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.project import REPOSITORY
from tests.reliability.rig import Bank


def fill(base, times):
    alone = ["unshare", "--map-root-user", "--mount", sys.executable, "-m", __name__]
    return json.loads(subprocess.check_output([*alone, base, str(times)], cwd=REPOSITORY))


def _take_the_rest(ballast):
    with suppress(OSError), ballast.open("ab", buffering=0) as file:
        while file.write(bytes(2**20)):
            pass


def _fill(bank, times):
    chance, seen, ballast = random.Random(1), Counter(), bank.home / "ballast"
    payees = (f"v-{n}" for n in itertools.count())
    bank.open()
    for turn in range(times):
        client = bank.connect()
        assert client.call("pay", to=next(payees), amount="1 USD") == "ok"
        _take_the_rest(ballast)
        os.truncate(ballast, ballast.stat().st_size - 4096 * chance.randrange(30))
        codes = Counter()
        while codes["store.unavailable"] < 20:
            assert codes.total() < 20_000
            to = next(payees)
            codes[first := client.call("pay", to=to, amount="1 USD")] += 1
            if first != "ok":
                codes[client.call("pay", to=to, amount="1 USD")] += 1
        assert not codes.keys() & {"kernel.error", "error", "gone"}, codes
        seen += codes

        if turn % 2:  # no kernel is running when the operator wants to stop it
            bank.narrows("shutdown")
            _take_the_rest(ballast)
        bank.narrows("stop")
        if turn % 2 == 0:
            os.kill(bank.pid(), signal.SIGKILL)
            client.process.wait()
        ballast.unlink()
        assert bank.connect().call("echo") == "stopped"
        bank.narrows("resume", "--yes")
        bank.hang_up()
        bank.narrows("shutdown")
    bank.require_sound()
    return seen | Counter(fills=times, effects=len(bank.effects()))


if __name__ == "__main__":
    with Bank(Path(sys.argv[1])) as bank:
        bank.home.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", bank.home], check=True)
        print(json.dumps(_fill(bank, int(sys.argv[2]))))

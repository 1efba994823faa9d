"""Many calls, large calls, and a noisy neighbour, through the real command."""

import resource
import statistics
import threading
import time
from collections import Counter

from tests.reliability.rig import code, usage

UNDER_WAY = 24
MEMORY_CAP = 2 * 2**30


def many(bank, calls, steps=10):
    """Of each hundred calls one is R2 and nine are R1. Retention is at work from early on."""
    bank.env |= {"NARROWS_LOG_MEGABYTES": "16", "NARROWS_TASK_RATE": "1000000"}
    bank.env |= {"NARROWS_TENANT_RATE": "1000000"}
    bank.open(noted=False)
    client, pid, size = bank.connect(), bank.pid(), calls // steps
    for first in range(0, calls, size):
        before = usage(pid)
        for n in range(size + UNDER_WAY):
            if n >= UNDER_WAY:
                assert (answer := code(client.answer())) == "ok", answer
            if n < size:
                _send(client, first + n)
        after = usage(pid)
        yield after | {
            "calls": first + size,
            "cpu": round((after["cpu"] - before["cpu"]) / size * 1e6),  # microseconds a call
            "median_ms": _latency(client, 200)[0],
            "store": sum(file.stat().st_size for file in bank.home.glob("narrows.db*")) >> 20,
        }
    yield bank.json("log", "verify", timeout=600)


def _send(client, n):
    if n % 100 == 0:
        client.send("pay", to=f"v-{n}", amount="1 USD")
    elif n % 10 == 0:
        client.send("save", path=f"out/{n}")
    else:
        client.send("echo", text=str(n))


def _latency(client, calls):
    """The median and the worst, in milliseconds."""
    taken = []
    for _ in range(calls):
        began = time.perf_counter()
        assert client.call("echo") == "ok"
        taken.append(1000 * (time.perf_counter() - began))
    return round(statistics.median(taken), 2), round(max(taken), 2)


def capped(bank):
    """A client of a new kernel whose memory is capped, and that kernel's process."""
    bank.hang_up()
    bank.narrows("shutdown")
    resource.prlimit(pid := bank.pid(), resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    client = bank.connect()
    assert client.call("echo") == "ok"
    return client, pid


def sizes(bank, megabytes):
    """The kernel's cost of one call: at a tenth of a size, at that size, and past each limit."""
    bank.open()
    shapes = {
        "text": lambda size: "x" * size,
        "rows": lambda size: [{"id": n, "name": "x" * 38} for n in range(size // 64)],
    }
    cases = [
        (f"{name}, {size / 2**20:.1f} MiB", {"how": shape(size)})
        for name, shape in shapes.items()
        for size in (megabytes * 2**20 // 10, megabytes * 2**20)
    ]
    deep = []
    for _ in range(100):
        deep = [deep]
    cases += [("text, 640 MiB", {"how": "x" * 640 * 2**20}), ("100 deep", {"how": deep})]
    cases += [(f"{n} million empty lists", {"how": [[]] * int(n * 10**6)}) for n in (1.9, 20)]
    for name, arguments in cases:
        client, pid = capped(bank)
        before, answer, after = usage(pid), client.call("echo", **arguments), usage(pid)
        growth = {part: round(after[part] - before[part], 2) for part in ("cpu", "peak")}
        yield {"case": name, "answer": answer} | growth


def noisy(bank, calls):
    """One task sends as fast as it can, while another makes one call at a time."""
    bank.open()
    other = '\n[grants.other.allow]\n"bank.echo" = {}\n'
    other += "[grants.other]\nbudget = { calls = 1_000_000 }\n"
    bank.apply((bank.folder / "narrows.toml").read_text() + other)
    quiet, loud, done, codes = bank.connect("--grant", "other"), bank.connect(), [], Counter()
    assert quiet.call("echo") == loud.call("echo") == "ok"
    yield {"alone_ms": _latency(quiet, calls)}

    def shout():
        line = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo"}}'
        while not done:
            loud.write(b"\n".join([line] * 1000))
        loud.process.stdin.close()

    def listen():
        while answer := loud.answer():
            codes[code(answer)] += 1

    threads = [threading.Thread(target=job, daemon=True) for job in (shout, listen)]
    for thread in threads:
        thread.start()
    try:
        taken = _latency(quiet, calls)
    finally:
        done.append(True)
    for thread in threads:
        thread.join()
    yield {"beside_a_flood_ms": taken, "flood": codes}

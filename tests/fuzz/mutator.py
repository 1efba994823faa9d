"""Seeded changes to good input: to its bytes, or to the values in it."""

import argparse
import copy
import json
import time
from collections import Counter
from random import Random

from narrows.contract.refusal import Refused

STALL_SECONDS = 5  # of this thread's CPU time, for one input, so load does not count

BITS = [
    *(each.encode() for each in "\"'\\/.,:;@#?%*[]{}()<>=&$~!|-+ \t\r\n\0"),
    *(each.encode() for each in ("..", "**", "//", "/*", "%2e", "%00", "%ff", "\\ud800", "${")),
    *(each.encode() for each in ("\\u0000", "1e999", "-1", "9" * 30, "xn--", "\r\n", "\ufeff")),
    *(each.encode() for each in "é\u202e\u0130ß\uff0e\u0663²😀"),
    b"\xff",
    b"\xc0",
]
VALUES = [
    *(None, True, False, 0, -1, 1.5, 1e308, 2**53, 10**30, float("inf"), float("nan")),
    *("", " ", "*", "**", ".", "a.b", "\0", "\ud800", "²", "x" * 5000),
    *([], [[]], [None], [1], [""], [{}], {}, {"": ""}, {"a": {}}, {"type": []}),
]


def bytes_of(random, seed):
    data = bytearray(seed)
    for _ in range(random.choice([0, 1, 1, 1, 2, 2, 3, 6])):
        at = random.randint(0, len(data))
        end = at + random.choice([0, 1, 1, 2, 5, 20])
        data[at:end] = random.choice(
            [
                b"",
                random.randbytes(1),
                *random.choices(BITS, k=5),
                seed[(start := random.randint(0, len(seed))) : start + random.randint(1, 30)],
                (random.choice([*BITS, data[at:end]])) * random.choice([2, 70, 2000]),
            ]
        )
    return bytes(data[: random.randint(0, len(data))] if random.random() < 0.05 else data)


def text_of(random, seed):
    return bytes_of(random, seed.encode()).decode(errors="ignore")


def value_of(random, seed):
    """The same document, with a value or two replaced, moved or dropped."""
    root = [copy.deepcopy(seed)]
    for _ in range(random.choice([1, 1, 2])):
        holder, key = random.choice(places := list(_places(root)))
        roll, old = random.random(), holder[key]
        if roll < 0.1 and holder is not root:
            del holder[key]
        elif roll < 0.2 and isinstance(key, str):
            holder[text_of(random, key.encode(errors="ignore").decode())] = holder.pop(key)
        elif roll < 0.35:
            other, name = random.choice(places)
            holder[key] = copy.deepcopy(other[name])
        elif roll < 0.6 and isinstance(old, str):
            holder[key] = text_of(random, old.encode(errors="ignore").decode())
        else:
            holder[key] = copy.deepcopy(random.choice(VALUES))
    return root[0]


def json_of(random, seed):
    if random.random() < 0.3:
        return bytes_of(random, json.dumps(seed).encode())
    return json.dumps(value_of(random, seed)).encode()


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def fuzz(target, seed, inputs, seconds=float("inf")):
    """How many inputs were read, and how many refused. Anything else is raised."""
    seen, deadline = Counter(), time.monotonic() + seconds
    for number in range(inputs):
        began = time.thread_time()
        try:
            target(Random(f"{seed}/{number}"))
            seen["read"] += 1
        except Refused as refusal:
            assert refusal.code and refusal.reason
            seen["refused"] += 1
        except Exception as error:
            error.add_note(f"{target.__name__}: input {number} of seed {seed}")
            raise
        assert time.thread_time() - began < STALL_SECONDS, f"input {number} of seed {seed} stalls"
        if time.monotonic() > deadline:
            break
    return seen


if __name__ == "__main__":
    from tests.fuzz.targets import TARGETS

    parser = argparse.ArgumentParser(prog="scripts/fuzz")
    parser.add_argument("--seconds", type=float, default=30, help="for each parser")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", action="append", choices=TARGETS)
    options = parser.parse_args()
    for name in options.only or TARGETS:
        seen = fuzz(TARGETS[name], options.seed, 10**12, options.seconds)
        print(f"{name:16} {seen['read']:9} read {seen['refused']:9} refused", flush=True)

"""For each line, which gives a count, prints the median seconds of that many `authorize_one`."""

import os
import sys
import time
from statistics import median

from tenuo import Authorizer, Pattern, SigningKey, Warrant, Wildcard

key = SigningKey.generate()
authorizer = Authorizer(trusted_roots=[key.public_key])
warrant = (
    Warrant.mint_builder()
    .capability("send", to=Pattern("*@example.com"), text=Wildcard())
    .holder(key.public_key)
    .ttl(3600)
    .mint(key)
)


def once():
    arguments = {"to": f"{os.urandom(4).hex()}@example.com", "text": os.urandom(32).hex()}
    proof = bytes(warrant.sign(key, "send", arguments, int(time.time())))  # the caller's work
    began = time.perf_counter()
    authorizer.authorize_one(warrant, "send", arguments, proof)
    return time.perf_counter() - began


for line in sys.stdin:
    print(median(once() for _ in range(int(line))), flush=True)

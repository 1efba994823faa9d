"""A process that owns a workspace, as the kernel does. It evaluates one expression per line."""

import asyncio
import json
import sys
from pathlib import Path

from narrows.contract.refusal import Refused
from narrows.sandbox.workspace import Workspace, recover, review
from narrows.sandbox.workspace.held import Shelf
from narrows.sandbox.workspace.tree import libc

state = Path(sys.argv[1])
opened = []


def start(folders, protected, revealed):
    options = {"protected": map(Path, protected), "revealed": revealed}
    opened.append(Workspace.open(map(Path, folders), state, **options))
    return opened[-1].enter


def forbid_watches():
    """As when the user's inotify watches have run out."""
    libc.inotify_add_watch = lambda *_: -1


def settle():
    asyncio.run(opened[-1].settle())


def close():
    opened.pop().close()


def held():
    recover(state)
    return {item.name: item.reason for item in review.pending(Shelf(state))}


def act(verb, name):
    (item,) = (item for item in review.pending(Shelf(state)) if item.name == name)
    return list(getattr(review, verb)(Shelf(state), item) or ())


for line in sys.stdin:
    request, *arguments = json.loads(line)
    try:
        print(json.dumps([globals()[request](*arguments), None]), flush=True)
    except Refused as refusal:
        print(json.dumps([None, str(refusal)]), flush=True)

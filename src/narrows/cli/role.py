"""`narrows serve --role`: the role runs in this very process, for a supervisor to watch."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from narrows.app.door import tenant_of
from narrows.app.fleet import Post, play
from narrows.app.local import run
from narrows.app.serve import Listening
from narrows.cli.output import report
from narrows.wire.home import private_home
from narrows.wire.link import find_config


def serve_role(options: Namespace, listening: dict[str, Any]) -> None:
    folder = os.path.dirname(find_config(options.config))
    post = Post(
        role=options.role,
        tenant=tenant_of(folder, os.environ.get("NARROWS_TENANT", "")),
        listening=Listening(**listening),
        peers=options.peer,
        peer_listen=options.peer_listen,
    )

    def tell(address: dict[str, str]) -> None:
        what = f"components at {address['peer']}" if "peer" in address else address["url"]
        report(options, address, f"The {options.role} serves {what}")

    run(Path(private_home()), lambda home: play(home, post, tell), wait=False)

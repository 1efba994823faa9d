"""The step of `apply` that pins the code of each local server."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from narrows.contract.bundle import Bundle
from narrows.contract.manifest import Server
from narrows.contract.refusal import Refused


def pinned(bundle: Bundle, home: Path, environment: Mapping[str, str]) -> Bundle:
    """The bundle with each `Server.code` filled in. It blocks, and may install packages."""
    servers = dict(bundle.servers)
    for name, server in bundle.servers.items():
        if server.command:
            try:
                servers[name] = replace(server, code=_pin(bundle, server, home, environment))
            except Refused as refusal:
                reason = f"[servers.{name}]: {refusal.reason}"
                raise Refused(refusal.code, reason, refusal.remedy) from None
    return replace(bundle, servers=servers)


def _pin(bundle: Bundle, server: Server, home: Path, environment: Mapping[str, str]) -> str:
    """The digest of a confined server's code. Of an unconfined one, only its program's path."""
    if server.sandbox == "none":
        name = server.command[0]
        named = os.path.join(bundle.folder, os.path.expanduser(name)) if "/" in name else name
        if (program := shutil.which(named, path=environment.get("PATH"))) is None:
            remedy = "Install it, or give its full path in `command`."
            raise Refused("code.unpinnable", f"The program {name} was not found.", remedy)
        return os.path.abspath(program)

    from narrows.sandbox import code, process

    process.require(server.sandbox)
    written = [each.write for each in bundle.servers.values()]
    written += [each.write for each in bundle.sandboxes.values()]
    return code.pin(
        server.command,
        project=Path(bundle.folder),
        writable=[Path(bundle.folder, path) for paths in written for path in paths],
        state=home,
        host_env=environment,
        server_env={name: value for name, value in server.env.items() if isinstance(value, str)},
    )

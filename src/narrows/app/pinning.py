"""The step of `apply` that pins the code of each local server."""

import asyncio
import logging
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from msgspec import DecodeError
from msgspec.structs import replace

from narrows.app.kernel import Kernel
from narrows.contract.bundle import Bundle
from narrows.contract.manifest import Server
from narrows.contract.refusal import Refused

logger = logging.getLogger(__name__)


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


async def sweep(kernel: Kernel) -> None:
    """Frees the code that no bundle in force and no running server has. In doubt, all stays."""
    if not (kernel.home / "code").is_dir():
        return
    from narrows.app.sandboxes import Sandboxes
    from narrows.sandbox import code

    try:
        bundles = kernel.part(Sandboxes).bundles()
        bundles += [await kernel.bundles.current(each) for each in await kernel.control.tenants()]
        in_use = {server.code for bundle in bundles for server in bundle.servers.values()}
        await asyncio.to_thread(code.sweep, in_use, kernel.home)
    except (Refused, OSError, DecodeError) as error:
        logger.warning("old pinned code was not removed: %s", error)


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

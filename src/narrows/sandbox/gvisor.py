"""Tier `gvisor`: the command runs on runsc, which itself runs inside bubblewrap's namespaces."""

import json
import shutil
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from narrows.contract.refusal import Refused
from narrows.sandbox import mounts
from narrows.sandbox.spec import INSIDE, KERNEL_HOST, PATH, Mount, Spec

RUNSC = "/dev/shm/runsc"  # its state; gVisor covers /dev with its own, so the guest cannot see it
# runsc mounts /proc anew, which Linux allows only where a whole one is mounted, and bubblewrap
# masks parts of its own. So the host's is mounted too, and buried where no path leads to it.
PROC = ("--ro-bind", "/proc", "/run/buried/proc", "--tmpfs", "/run/buried")


def find() -> str:
    runsc = shutil.which("runsc", path=PATH)
    if runsc is None:
        raise Refused(
            "sandbox.unavailable",
            "Tier gvisor needs runsc, which is not installed.",
            "Install it (`apt install runsc`), or put it in /usr/local/bin.",
        )
    return runsc


def around(spec: Spec, cleanup: ExitStack) -> tuple[Spec, list[socket.socket]]:
    """The sandbox that runs `spec` on gVisor, and a listener for each of its ports."""
    runsc = find()
    ports = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="narrows-"))
    listeners = [
        cleanup.enter_context(socket.create_server(f"{ports}/{port}", family=socket.AF_UNIX))
        for port in spec.ports
    ]
    bridge = (mounts.PYTHON, "-IS", f"{INSIDE}/bridge.py", KERNEL_HOST, *map(str, spec.ports), "--")
    limits = {
        "RLIMIT_DATA": spec.limits.memory,
        "RLIMIT_NPROC": spec.limits.processes,
        "RLIMIT_FSIZE": spec.limits.file_size,
    }
    config = {
        "ociVersion": "1.0.0",
        "root": {"path": "/"},
        "process": {
            "args": [*(bridge if spec.ports else ()), *spec.command],
            "cwd": spec.cwd,
            "env": [f"{name}={value}" for name, value in spec.env.items()],
            "noNewPrivileges": True,
            "rlimits": [{"type": kind, "hard": n, "soft": n} for kind, n in limits.items()],
        },
        "linux": {"namespaces": [{"type": "network"}]},
    }
    outer = replace(
        spec,
        command=(
            *(runsc, "--rootless", "--network=none", "--ignore-cgroups", f"--root={RUNSC}"),
            *("--host-uds=open", "--file-access=shared", "--overlay2=none"),
            *("run", f"--bundle={INSIDE}", "sandbox"),
        ),
        env={},
        ports=(),
        mounts=(*spec.mounts, Mount(ports, f"{INSIDE}/ports")),
        files={
            **spec.files,
            f"{INSIDE}/config.json": json.dumps(config).encode(),
            f"{INSIDE}/bridge.py": Path(__file__).with_name("bridge.py").read_bytes(),
        },
    )
    return outer, listeners

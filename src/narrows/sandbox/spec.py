"""What a sandbox is given. It gets nothing else."""

from collections.abc import Mapping

from msgspec import Struct

from narrows.contract.manifest import Tier

INSIDE = "/run/narrows"  # where the kernel's own files appear in a sandbox
KERNEL_HOST = "127.0.0.9"  # where its ports appear; 127.0.0.1 stays free for the sandbox's use
PATH = "/usr/local/bin:/usr/bin:/bin"
GIB = 1 << 30


class Mount(Struct, frozen=True):
    source: str
    target: str
    writable: bool = False
    # Made by the kernel for this sandbox, so it may lie inside NARROWS_HOME.
    kernel_made: bool = False


class Limits(Struct, frozen=True):
    memory: int = 8 * GIB  # bytes of data in each process, and in each scratch folder
    processes: int = 2048  # threads included
    file_size: int = 8 * GIB


class Spec(Struct, frozen=True, kw_only=True):
    command: tuple[str, ...]
    state: str  # NARROWS_HOME, which no mount may expose
    cwd: str = "/"
    env: Mapping[str, str] = {}
    mounts: tuple[Mount, ...] = ()
    files: Mapping[str, bytes] = {}  # read-only, executable, by their path inside
    links: Mapping[str, str] = {}  # symbolic links, by their path inside
    ports: tuple[int, ...] = ()  # on KERNEL_HOST; the kernel accepts their connections
    tunnels: Mapping[str, tuple[str, int]] = {}  # by HOST:PORT, the address that stands for it
    tier: Tier = "process"
    limits: Limits = Limits()
    enter: tuple[str, ...] = ()  # a command prefix that enters the namespace of the mounts' sources
    root: str = "/"  # where the kernel finds the root folder of that namespace

"""The first process of every sandbox: it opens the kernel's ports, then confines the command.

This file runs on its own, with the standard library only. It imports the modules' C halves,
because every sandbox's start waits for it.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import fcntl
import marshal
import os
import resource
import stat
import sys
import termios

FORWARDED = (1, 2, 3, 10, 12, 15)  # HUP, INT, QUIT, USR1, USR2, TERM

# Landlock's system calls and access rights, from linux/landlock.h.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE = 1, 2, 4, 8, 1 << 14
ON_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | 1 << 15 | 1 << 16
RIGHTS_BY_VERSION = {2: 14, 3: 15, 5: 16, 9: 17}  # how many rights each version knows
PR_SET_DUMPABLE = 4
LAST_FD = 2**31 - 1

libc = ctypes.CDLL(None, use_errno=True)


def call(number: int, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = libc.syscall(number, *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def ruleset(writable: list[str], streams: tuple[int, ...]) -> int:
    """Reading what is mounted, and writing to `writable`.

    Beyond the mounts, this stops what a read-only mount lets through: a FIFO or a socket in it,
    and the reopening of an inherited file through /proc for more than it was opened for.
    """
    version = call(CREATE_RULESET, 0, 0, 1)
    known = [count for since, count in RIGHTS_BY_VERSION.items() if since <= version]
    if not known:
        raise OSError("Landlock: this version refuses every rename between folders")
    everything = (1 << max(known)) - 1
    rules = call(CREATE_RULESET, everything.to_bytes(8, sys.byteorder), 8, 0)

    def allow(fd: int, rights: int) -> None:
        rights &= everything if stat.S_ISDIR(os.fstat(fd).st_mode) else everything & ON_FILES
        beneath = rights.to_bytes(8, sys.byteorder) + fd.to_bytes(4, sys.byteorder)
        call(ADD_RULE, rules, 1, beneath, 0)

    allow(os.open("/", os.O_PATH), EXECUTE | READ_FILE | READ_DIR)
    for path in writable:
        allow(os.open(path, os.O_PATH), everything)
    for fd in streams:  # so that /dev/stdout can be opened, whatever it leads to
        mode = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
        rights = {os.O_RDONLY: READ_FILE, os.O_WRONLY: WRITE_FILE | TRUNCATE}.get(mode, ON_FILES)
        try:
            allow(fd, rights if not stat.S_ISDIR(os.fstat(fd).st_mode) else 0)
        except OSError:  # pipes and sockets take no rule and need none
            continue
    return rules


def listen(address: tuple[str, int]) -> int:
    listener = _socket.socket()
    listener.bind(address)
    listener.listen(1024)
    return listener.detach()


def become(command: list[str], env: dict[str, str], limits: dict[int, int], rules: int) -> None:
    os.setsid()
    for fd in filter(os.isatty, (0, 1, 2)):
        try:
            fcntl.ioctl(fd, termios.TIOCSCTTY, 0)
        except PermissionError:  # another session's terminal is never taken over
            continue
    for number in _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}:
        _signal.signal(number, _signal.SIG_DFL)
    _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (limit, limit))
    if rules:
        call(RESTRICT_SELF, rules, 0)
    os.closerange(3, LAST_FD)
    os.execvpe(command[0], command, env)


def supervise(child: int, kernel: _socket.socket, most: int) -> int:
    """Pass on signals and reap orphans, until the command or the kernel ends."""
    # Linux exempts root from RLIMIT_NPROC, so its processes are counted here.
    patience = 0.2 if os.getuid() == 0 else 3600
    while True:
        signal = _signal.sigtimedwait(_signal.valid_signals(), patience)
        if signal and signal.si_signo in FORWARDED:
            os.kill(child, signal.si_signo)
        while (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            if ended[0] == child and os.WIFSTOPPED(ended[1]):
                os.killpg(child, _signal.SIGCONT)  # after Ctrl-Z no shell is here to wake it
            elif ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                return status if status >= 0 else 128 - status
        if sum(map(str.isdigit, os.listdir("/proc"))) > most:
            return 128 + 9
        try:
            kernel.recv(1, _socket.MSG_DONTWAIT)  # the kernel sends nothing, so this is its end
            return 128 + 9
        except BlockingIOError:
            continue


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        plan = marshal.load(file)
    kernel = _socket.socket(fileno=plan["kernel"])
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # the command may not read or write this process
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    rules = ruleset(plan["writable"], (0, 1, plan["stderr"])) if plan["writable"] else 0
    os.chdir(plan["cwd"])

    ports = b"".join(listen(address).to_bytes(4, sys.byteorder) for address in plan["ports"])
    kernel.sendmsg([b"ready"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, ports)])
    # A signal (SIGIO) comes when the kernel's end closes. Ending this process ends all the others.
    fcntl.fcntl(kernel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(kernel, fcntl.F_SETFL, os.O_ASYNC)
    if not kernel.recv(1):
        return
    os.dup2(plan["stderr"], 2)

    child = os.fork()
    if not child:
        try:
            become(plan["command"], plan["env"], plan["limits"], rules)
        except OSError as error:
            name = plan["command"][0]
            os.write(2, f"narrows: cannot run {name!r} in the sandbox: {error.strerror}\n".encode())
            os._exit(127 if isinstance(error, FileNotFoundError) else 126)
    os.closerange(0, plan["kernel"])
    os.closerange(plan["kernel"] + 1, LAST_FD)
    os._exit(supervise(child, kernel, plan["limits"].get(resource.RLIMIT_NPROC, sys.maxsize)))


if __name__ == "__main__":
    main()

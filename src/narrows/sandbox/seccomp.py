"""The system calls that tier `process` refuses."""

import errno
import functools
import os
import socket
import termios

from narrows.contract.refusal import Refused

REFUSED = {
    "other processes": "ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp",
    "mounts and namespaces": "mount umount2 pivot_root chroot setns open_tree move_mount fsopen "
    "fsconfig fsmount fspick mount_setattr open_by_handle_at",
    "the user's keyrings": "add_key keyctl request_key",
    "a wide attack surface": "bpf perf_event_open userfaultfd fanotify_init modify_ldt",
    "the machine": "acct syslog reboot swapon swapoff quotactl kexec_load kexec_file_load "
    "init_module finit_module delete_module iopl ioperm",
}
# A filter cannot see these calls' arguments. Programs fall back when they seem not to exist.
ABSENT = "clone3 io_uring_setup io_uring_enter io_uring_register"
CLONE_NEWUSER = 0x10000000
TIOCLINUX = 0x541C


@functools.cache
def program() -> bytes:
    """The compiled filter. A call made in another architecture's numbering kills its thread."""
    try:
        import pyseccomp as seccomp  # type: ignore[import-untyped]
    except RuntimeError as error:
        raise Refused(
            "sandbox.unavailable",
            "The sandbox needs libseccomp, which is not installed.",
            "Install it (`apt install libseccomp2`, or `dnf install libseccomp`).",
        ) from error

    rules = seccomp.SyscallFilter(seccomp.ALLOW)

    def refuse(call: str, *conditions: object, code: int = errno.EPERM) -> None:
        rules.add_rule(seccomp.ERRNO(code), call, *conditions)

    for call in " ".join(REFUSED.values()).split():
        refuse(call)
    for call in ABSENT.split():
        refuse(call, code=errno.ENOSYS)
    for call in ("clone", "unshare"):
        refuse(call, seccomp.Arg(0, seccomp.MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER))
    # Linux reads only the low half of a request, so the high half must not defeat the match.
    for typing in (termios.TIOCSTI, TIOCLINUX):
        refuse("ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, typing))
    # Some later families, such as AF_VSOCK, reach past a network namespace.
    refuse("socket", seccomp.Arg(0, seccomp.GT, socket.AF_NETLINK), code=errno.EAFNOSUPPORT)

    with open(os.memfd_create("seccomp"), "w+b") as compiled:
        rules.export_bpf(compiled)
        compiled.seek(0)
        return compiled.read()

"""Move this process to a network of its own, which holds nothing but a loopback interface."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

# From linux/sched.h, linux/sockios.h and linux/if.h.
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1


def confine() -> str | None:
    """Returns why it cannot be done, and then leaves the process as it was."""
    if sys.platform != "linux":
        return "only Linux has them"
    # Only the calling thread would move, and any other could still open a port outside.
    if len(os.listdir("/proc/self/task")) > 1:
        return "the trial's process already runs threads"
    # Some systems let a process in and then refuse it the loopback, and there is no way back.
    if (child := os.fork()) == 0:
        try:
            _enter()
            os._exit(0)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1]:
        return "the system refuses to make one"
    _enter()
    return None


def _enter() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(_CLONE_NEWNET):
        # An ordinary user has that right only within a user namespace.
        user, group = os.geteuid(), os.getegid()
        if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "unshare")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))

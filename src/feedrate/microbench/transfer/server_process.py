"""The place of TensorFlow's server in a trial: a private network, and a second process."""

import ctypes
import fcntl
import multiprocessing
import os
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from feedrate.agent.errors import CaseFailedError

# From linux/sched.h, linux/sockios.h and linux/if.h.
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 0x1
T = TypeVar("T")


def confine() -> str | None:
    """Move this process to a network of its own, which holds nothing but a loopback interface.

    Returns why it cannot be done, and then leaves the process as it was.
    """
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


class Companion:
    """A second process for a trial, which runs the functions that it is sent.

    Forked, so it has the trial's imports, allocator and network. It ends when the trial does.
    It must be made before a framework has started any thread.
    """

    def __init__(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        if os.fork() == 0:
            try:
                self._connection.close()
                _serve(theirs)
            finally:
                os._exit(0)
        theirs.close()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            self._connection.send((function, arguments))
            failure, result = self._connection.recv()
        except (EOFError, OSError):
            raise CaseFailedError("The worker's process died. -v shows its output.") from None
        if failure:
            raise CaseFailedError(f"In the worker's process:\n{failure}")
        answer: T = result
        return answer


def _serve(connection: Connection) -> None:
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((None, function(*arguments)))
        except Exception:
            connection.send((traceback.format_exc().rstrip(), None))

"""Fork the job, so that a copy of its loader can crash, hang or change its state without harm."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import socket
import threading
import time
import warnings
from collections.abc import Callable
from typing import NoReturn

from .. import procfs
from ..trial.writes import between_writes
from . import isolation

# For a copy to finish its item and close its workers, once nobody waits for it.
GRACE_SECONDS = 5.0
# A fork of a large process takes a second or so. One that takes this long hangs on a lock.
_FORKING_SECONDS = 30.0
_POLL_SECONDS = 0.05
_PID_BYTES = 4

Served = Callable[[socket.socket], object]


class Fork:
    """Runs a function that is given a socket, below a supervisor whose `pid` this has.

    That is no child of the job's, which so cannot wait for it or hear of its death. It ends all
    that is below it once the socket's other end has gone, however that has come about.
    """

    def __init__(self, function: Served, given: socket.socket | None = None) -> None:
        """The function's socket is the `given` one, or else leads to `connection`."""
        ours, theirs = socket.socketpair()
        with theirs, warnings.catch_warnings():
            # Python and JAX warn of forking with threads. A fork that hangs only fails its trial.
            warnings.simplefilter("ignore")
            if (child := os.fork()) == 0:
                _start_supervisor(function, given or theirs, theirs)
        self.connection = ours
        ours.settimeout(_FORKING_SECONDS)
        try:
            self.pid = int.from_bytes(ours.recv(_PID_BYTES), "little")
            if not self.pid:
                raise OSError("the job's process could not be forked")
        except BaseException:
            ours.close()
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGKILL)
            raise
        finally:
            with contextlib.suppress(ChildProcessError):  # the job may reap its children itself
                os.waitpid(child, 0)

    def close(self) -> None:
        hang_up(self.connection)


def hang_up(connection: socket.socket) -> None:
    """Later forks have the socket too, so only closing it would not be noticed."""
    with contextlib.suppress(OSError), connection:
        connection.shutdown(socket.SHUT_RDWR)


def _start_supervisor(function: Served, connection: socket.socket, job: socket.socket) -> NoReturn:
    def fork_again() -> None:
        if os.fork() == 0:
            try:
                procfs.adopt_orphans()
                procfs.offer_to_the_oom_killer()
                job.sendall(os.getpid().to_bytes(_PID_BYTES, "little"))
                connection.settimeout(None)  # whatever default the script has set
                if copy := os.fork():
                    _supervise(copy, connection)
                else:
                    procfs.adopt_orphans()
                    isolation.Guard()
                    function(connection)
            finally:
                os._exit(0)

    try:
        isolation.leave_the_job({connection.fileno(), job.fileno()})
        # OpenMP hangs in a fork of a thread that has used it. A new thread has not, and is also
        # free of the script's modes, such as no_grad and autocast.
        thread = threading.Thread(target=fork_again)
        thread.start()
        thread.join()
    finally:
        os._exit(0)


def _supervise(copy: int, connection: socket.socket) -> None:
    lifeline, deadline = select.poll(), math.inf
    lifeline.register(connection, select.POLLHUP)
    with contextlib.suppress(ChildProcessError):  # nothing is left
        while time.monotonic() < deadline:
            if (ended := os.waitpid(-1, os.WNOHANG)[0]) == copy:
                hang_up(connection)
            if math.isinf(deadline) and (ended == copy or lifeline.poll(0)):
                deadline = time.monotonic() + GRACE_SECONDS
            time.sleep(0 if ended else _POLL_SECONDS)
        with between_writes(lambda: _ours(copy)):
            for pid in _ours(copy):
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)


def _ours(copy: int) -> set[int]:
    """Only Linux lists the descendants. The copy's id may have passed to a stranger."""
    found = set(procfs.with_descendants(os.getpid())[1:])
    with contextlib.suppress(OSError):
        found |= {copy} if os.getsid(copy) == os.getsid(0) else set()
    return found

"""Fork the job, so that a copy of its loader can run without touching what the job has open."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import gc
import multiprocessing.process
import os
import signal
import socket
import stat
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from ..procfs import adopt_orphans, offer_to_the_oom_killer

# A fork of a large process takes a second or so. One that takes this long hangs on a lock.
_FORKING_SECONDS = 30.0
_PID_BYTES = 4


class Fork:
    """Runs a function that is given a socket. It is no child of the job's, which so cannot wait
    for it or hear of its death."""

    def __init__(self, function: Callable[[socket.socket], object], *kept: socket.socket) -> None:
        """Of the job's sockets, only those that are `kept` stay open in it."""
        ours, theirs = socket.socketpair()
        with theirs, warnings.catch_warnings():
            # Python and JAX warn of forking with threads. A fork that hangs only fails its trial.
            warnings.simplefilter("ignore")
            if (child := os.fork()) == 0:
                _leave_the_job(function, theirs, {each.fileno() for each in (theirs, *kept)})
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
        """The job's later forks have the socket too, so closing it would not be noticed."""
        with contextlib.suppress(OSError), self.connection:
            self.connection.shutdown(socket.SHUT_RDWR)


def is_from_a_signal(error: BaseException) -> bool:
    """Whether one of the script's signal handlers has raised it, so that it is for the script."""
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(getattr(each, "__func__", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _leave_the_job(
    function: Callable[[socket.socket], object], connection: socket.socket, kept: set[int]
) -> NoReturn:
    def fork_again() -> None:
        if os.fork() == 0:
            try:
                adopt_orphans()
                offer_to_the_oom_killer()
                connection.settimeout(None)  # whatever default the script has set
                connection.sendall(os.getpid().to_bytes(_PID_BYTES, "little"))
                function(connection)
            finally:
                os._exit(0)

    try:
        # The job's garbage may delete files as it is collected, and each collection would also
        # write to every object, and so copy its page.
        gc.freeze()
        os.setsid()
        _disown()
        _detach_descriptors(kept)
        sys.addaudithook(_refuse_named_pipes)
        # OpenMP hangs in a fork of a thread that has used it. A new thread has not, and is also
        # free of the script's modes, such as no_grad and autocast.
        thread = threading.Thread(target=fork_again)
        thread.start()
        thread.join()
    finally:
        os._exit(0)


def _disown() -> None:
    """The script's handlers and workers are not the copy's to run or to end."""
    atexit._clear()
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    multiprocessing.process._children.clear()  # type: ignore[attr-defined]
    # It needs helpers of its own, whose clients are then its descendants.
    if module := sys.modules.get("multiprocessing.forkserver"):
        server = module._forkserver
        server._forkserver_address = server._forkserver_alive_fd = server._forkserver_pid = None
    if module := sys.modules.get("multiprocessing.resource_tracker"):
        module._resource_tracker._fd = module._resource_tracker._pid = None


def _detach_descriptors(kept: set[int]) -> None:
    """A fork shares each file's offset with the job, and the data in each pipe and socket.

    So a file that is read is opened anew, and all else but devices leads nowhere.
    """
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in set(map(int, os.listdir("/dev/fd"))) - kept - {nowhere}:
        with contextlib.suppress(OSError):
            mode, flags = os.fstat(number).st_mode, fcntl.fcntl(number, fcntl.F_GETFL)
            if number > 2 and (stat.S_ISCHR(mode) or stat.S_ISDIR(mode)):
                continue
            is_read = stat.S_ISREG(mode) and flags & os.O_ACCMODE != os.O_WRONLY and number > 2
            own = _opened_anew(number, flags) if is_read else None
            os.dup2(nowhere if own is None else own, number, inheritable=number <= 2)
            if own is not None:
                os.close(own)


def _opened_anew(number: int, flags: int) -> int | None:
    """Only Linux can. Elsewhere a copy that needs the file fails, which harms nothing."""
    with contextlib.suppress(OSError):
        own = os.open(f"/proc/self/fd/{number}", flags & os.O_ACCMODE)
        os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
        return own
    return None


def _refuse_named_pipes(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and isinstance(path := arguments[0], (str, bytes, os.PathLike)):
        try:
            is_pipe = stat.S_ISFIFO(os.stat(path).st_mode)
        except (OSError, ValueError):
            return
        if is_pipe:
            raise PermissionError(f"{os.fsdecode(path)} is a pipe, whose records are the job's")

"""Serve trials from inside the user's script, which is held at a step boundary.

The script's process takes the place of a parent. A trial is a fork of it, or else a thread in it.
"""

import atexit
import contextlib
import gc
import multiprocessing.process
import os
import signal
import socket
import sys
import threading
from functools import partial
from typing import Any

import psutil

from feedrate.version import VERSION

from ..case import Build
from ..channel import Channel
from ..loaders import pipeline
from ..messages import Done, Held, Launch, ParentOrder, Reap
from ..timeline import recorder
from . import process, shutdown, unguarded
from .processes import adopt_orphans, end_all


def serve(
    connection: socket.socket,
    loader: Any,
    folder: str,
    can_fork: bool,
    place: tuple[str, int] | None,
) -> None:
    """Returns once the controller has gone, with nothing left running below this process.

    `place` is the script's top-level line from which the loader is used.
    """
    _fall_silent()
    adopt_orphans()
    recorder.rehearse()
    gc.collect()
    gc.freeze()
    connection.set_inheritable(False)
    channel: Channel[ParentOrder] = Channel(connection)
    channel.send(Held(VERSION, folder, os.getpid(), can_fork=can_fork))
    # OpenMP hangs in a fork of a thread that has used it. A new thread has not, and is also free of
    # the script's modes, such as no_grad and autocast.
    build = partial(pipeline.build, loader, {})
    thread = threading.Thread(target=_take_orders, args=(channel, build), daemon=True)
    with unguarded.running(place):
        thread.start()
        thread.join()
    end_all(lambda: psutil.Process().children(recursive=True))


def _fall_silent() -> None:
    """What the copies print is not the script's output, and its signal handlers are not theirs."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1, 2):
        os.dup2(nowhere, number)
    with contextlib.suppress(ValueError):  # only the main thread may
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _take_orders(channel: Channel[ParentOrder], build: Build) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            order = channel.receive()
            if isinstance(order, Launch):
                _, (number,), _, _ = socket.recv_fds(channel.connection, 1, 1)
                trial = socket.socket(fileno=number)
                trial.settimeout(None)
                start = partial(_fork, channel.connection) if order.fork else _thread
                channel.send(Done(start(trial, build)))
            elif isinstance(order, Reap):
                channel.send(Done(os.waitstatus_to_exitcode(os.waitpid(order.pid, 0)[1])))


def _fork(orders: socket.socket, connection: socket.socket, build: Build) -> int:
    pid = os.fork()
    if pid == 0:
        orders.close()
        # The script's exit handlers and workers are not this trial's to run or to end.
        atexit._clear()
        multiprocessing.process._children.clear()  # type: ignore[attr-defined]
        _leave_the_fork_server()
        process.run(connection, build)
    connection.close()
    return pid


def _leave_the_fork_server() -> None:
    """It is the script's child. A trial needs its own, whose workers are then its descendants."""
    if module := sys.modules.get("multiprocessing.forkserver"):
        server = module._forkserver
        server._forkserver_address = server._forkserver_alive_fd = server._forkserver_pid = None


def _thread(connection: socket.socket, build: Build) -> int:
    def run() -> None:
        with connection:
            process.attempt(Channel(connection), build)
            # The copy's threads and workers must be gone before the socket says that it has ended.
            with shutdown.patiently():
                gc.collect()

    threading.Thread(target=run, daemon=True).start()
    return os.getpid()

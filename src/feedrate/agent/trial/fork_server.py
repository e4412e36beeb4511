"""The process that trials are started from: one of feedrate's, or a script that is held.

One of feedrate's imports the frameworks once for all its trials, and runs nothing of theirs.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import multiprocessing.process
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..case import Build
from ..channel import Channel
from ..loaders import pipeline
from ..messages import Done, Hello, Import, Launch, Preload, ServerOrder
from ..procfs import adopt_orphans
from ..version import VERSION
from . import lifecycle, process_facts, shutdown, unguarded
from .sources import build_workload

_FRESH = (
    "import sys; sys.path[:] = sys.argv[2:]; import socket; "
    f"from {lifecycle.__name__} import run; run(socket.socket(fileno=int(sys.argv[1])))"
)


def serve(
    connection: socket.socket,
    build: Build = build_workload,
    can_fork: bool = True,
    after_fork: Callable[[], object] = tuple,
) -> None:
    """Returns once the controller has gone."""
    connection.set_inheritable(False)
    channel: Channel[ServerOrder] = Channel(connection)
    with contextlib.suppress(EOFError, ConnectionError):
        channel.send(Hello(VERSION, os.getpid(), process_facts.allocator(), can_fork))
        while True:
            order = channel.receive()
            if isinstance(order, Preload):
                _preload(order.needed)
                channel.send(Done(0))
            elif isinstance(order, Launch):
                channel.send(Done(_launch(order, connection, build, after_fork)))
            else:
                channel.send(Done(os.waitstatus_to_exitcode(os.waitpid(order.pid, 0)[1])))


def _launch(
    order: Launch, orders: socket.socket, build: Build, after_fork: Callable[[], object]
) -> int:
    _, (number,), _, _ = socket.recv_fds(orders, 1, 1)
    connection = socket.socket(fileno=number)
    connection.settimeout(None)  # whatever default a script has set
    if order.within == "thread":
        threading.Thread(target=_run_in_thread, args=(connection, build), daemon=True).start()
        return os.getpid()
    lifecycle.flush_output()
    pid = os.fork()
    if pid == 0:
        orders.close()
        after_fork()
        if order.within == "fork":
            lifecycle.run(connection, build)
        connection.set_inheritable(True)
        os.execv(sys.executable, [sys.executable, "-c", _FRESH, str(number), *sys.path])
    connection.close()
    return pid


def _run_in_thread(connection: socket.socket, build: Build) -> None:
    with connection:
        lifecycle.attempt(Channel(connection), build)
        # The copy's threads and workers must be gone before the socket says that it has ended.
        with shutdown.patiently():
            gc.collect()


def _preload(needed: Import) -> None:
    # If the import fails, the trial makes it again, and shows the user's line with the error.
    with _as_the_user_had_it(needed), contextlib.suppress(Exception):
        importlib.import_module(needed.module)
    _freeze()


def _freeze() -> None:
    """The collector would otherwise write to every inherited object, and so copy its page."""
    gc.collect()
    gc.freeze()


@contextlib.contextmanager
def _as_the_user_had_it(needed: Import) -> Iterator[None]:
    path = list(sys.path)
    before = {name: os.environ.get(name) for name in needed.env}
    _set_variables(needed.env)
    sys.path[:] = needed.sys_path
    try:
        yield
    finally:
        sys.path[:] = path
        _set_variables(before)


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def serve_in_script(
    connection: socket.socket, loader: Any, can_fork: bool, place: tuple[str, int] | None
) -> None:
    """Serve trials of copies of `loader`, from a script that is held between two steps.

    `place` is the script's top-level line from which the loader is used.
    """
    _fall_silent()
    adopt_orphans()
    _freeze()
    build = partial(pipeline.build, loader, {})
    # OpenMP hangs in a fork of a thread that has used it. A new thread has not, and is also free of
    # the script's modes, such as no_grad and autocast.
    arguments = (connection, build, can_fork, _disown_the_script)
    thread = threading.Thread(target=serve, args=arguments, daemon=True)
    with unguarded.running(place):
        thread.start()
        thread.join()


def _fall_silent() -> None:
    """What the copies print is not the script's output, and its signal handlers are not theirs."""
    lifecycle.flush_output()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1, 2):
        os.dup2(nowhere, number)
    with contextlib.suppress(ValueError):  # only the main thread may
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def _disown_the_script() -> None:
    """Its exit handlers and workers are not a trial's to run or to end."""
    atexit._clear()
    multiprocessing.process._children.clear()  # type: ignore[attr-defined]
    # A trial needs a `forkserver` of its own, whose workers are then its descendants.
    if module := sys.modules.get("multiprocessing.forkserver"):
        server = module._forkserver
        server._forkserver_address = server._forkserver_alive_fd = server._forkserver_pid = None

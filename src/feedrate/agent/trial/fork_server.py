"""The process that trials are started from: one of feedrate's, or a job or a fork of it.

One of feedrate's imports the frameworks once for all its trials, and runs nothing of theirs.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from ..case import Build
from ..channel import Channel
from ..messages import Done, Hello, Import, Launch, Preload, ServerOrder
from ..version import VERSION
from . import lifecycle, process_facts, shutdown
from .sources import build_workload

AroundThread = Callable[[], AbstractContextManager[None]]

_FRESH = (
    "import sys; sys.path[:] = sys.argv[2:]; import socket; "
    f"from {lifecycle.__name__} import run; run(socket.socket(fileno=int(sys.argv[1])))"
)


def serve(
    connection: socket.socket,
    build: Build = build_workload,
    around_thread: AroundThread | None = None,
) -> None:
    """Returns once the controller has gone. With `around_thread`, it cannot be forked."""
    connection.set_inheritable(False)
    channel: Channel[ServerOrder] = Channel(connection)
    with contextlib.suppress(EOFError, ConnectionError):
        channel.send(Hello(VERSION, os.getpid(), process_facts.allocator(), around_thread is None))
        while True:
            order = channel.receive()
            if isinstance(order, Preload):
                _preload(order.needed)
                channel.send(Done(0))
            elif isinstance(order, Launch):
                channel.send(Done(_launch(order, connection, build, around_thread)))
            else:
                channel.send(Done(os.waitstatus_to_exitcode(os.waitpid(order.pid, 0)[1])))


def _launch(
    order: Launch, orders: socket.socket, build: Build, around_thread: AroundThread | None
) -> int:
    _, (number,), _, _ = socket.recv_fds(orders, 1, 1)
    connection = socket.socket(fileno=number)
    connection.settimeout(None)  # whatever default a script has set
    if around_thread:
        arguments = (connection, build, around_thread)
        threading.Thread(target=_run_in_thread, args=arguments, daemon=True).start()
        return os.getpid()
    lifecycle.flush_output()
    pid = os.fork()
    if pid == 0:
        orders.close()
        if order.within == "fork":
            lifecycle.run(connection, build)
        connection.set_inheritable(True)
        os.execv(sys.executable, [sys.executable, "-c", _FRESH, str(number), *sys.path])
    connection.close()
    return pid


def _run_in_thread(connection: socket.socket, build: Build, around: AroundThread) -> None:
    with connection, around():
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

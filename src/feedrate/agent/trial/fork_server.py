"""The process that trials are forked from. It imports frameworks and runs nothing of theirs."""

import contextlib
import gc
import importlib
import os
import socket
import sys
from collections.abc import Iterator

from feedrate.version import VERSION

from ..channel import Channel
from ..messages import Done, Hello, Import, Launch, ParentOrder, Preload
from . import facts, process

_FRESH = (
    "import sys, socket; sys.path[:] = sys.argv[2:]; from feedrate.agent.trial import process; "
    "process.run(socket.socket(fileno=int(sys.argv[1])))"
)


def serve(connection: socket.socket, scratch_folder: str) -> None:
    channel: Channel[ParentOrder] = Channel(connection)
    with contextlib.suppress(EOFError, ConnectionError):
        channel.send(Hello(VERSION, scratch_folder, os.getpid(), facts.allocator()))
        while True:
            order = channel.receive()
            if isinstance(order, Preload):
                _preload(order.needed)
                channel.send(Done(0))
            elif isinstance(order, Launch):
                channel.send(Done(_launch(connection, order.fork)))
            else:
                channel.send(Done(os.waitstatus_to_exitcode(os.waitpid(order.pid, 0)[1])))


def _preload(needed: Import) -> None:
    # If the import fails, the trial makes it again, and shows the user's line with the error.
    with _as_the_user_had_it(needed), contextlib.suppress(Exception):
        importlib.import_module(needed.module)
        # Every trial needs this, and it could not be imported before numpy was.
        importlib.import_module("feedrate.agent.timeline.timing_loop")
        importlib.import_module("feedrate.agent.timeline.recorder").rehearse()
    # The collector would otherwise write to every inherited object, and so copy its page.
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


def _launch(connection: socket.socket, fork: bool) -> int:
    _, (number,), _, _ = socket.recv_fds(connection, 1, 1)
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        connection.close()
        if fork:
            process.run(socket.socket(fileno=number))
        os.set_inheritable(number, True)
        os.execv(sys.executable, [sys.executable, "-c", _FRESH, str(number), *sys.path])
    os.close(number)
    return pid

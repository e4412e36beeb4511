"""A second process for a trial, which runs the functions that it is sent."""

import multiprocessing
import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from feedrate.agent.errors import CaseFailedError

T = TypeVar("T")


class Companion:
    """Forked, so it has the trial's imports, allocator and network. It ends when the trial does.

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

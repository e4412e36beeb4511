"""Run trials on copies of a loader, inside a script that is held at a step boundary."""

import contextlib
import socket
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from feedrate.agent import messages
from feedrate.agent.case import Case, Process
from feedrate.agent.channel import Channel, readable
from feedrate.agent.errors import UsageError
from feedrate.agent.messages import Held, Start
from feedrate.agent.profile import Profile
from feedrate.runners.fork_server_link import IMPORT_LIMIT_SECONDS, Parent
from feedrate.runners.runner import TrialFailedError
from feedrate.runners.trial_process import EXIT_SECONDS, ForkedTrial
from feedrate.version import VERSION

# A thread cannot be killed. One that has not ended is given this long again before the next trial.
THREAD_GRACE_SECONDS = 5.0


class HeldRunner:
    def __init__(self, connection: socket.socket, made_at: str | None) -> None:
        """Raises `ParentLostError` if the script cannot serve."""
        self._script = _HeldScript(connection)
        self._made_at = made_at

    @property
    def can_fork(self) -> bool:
        return self._script.can_fork

    @contextlib.contextmanager
    def start(self, case: Case, allowance_seconds: float) -> Iterator[ForkedTrial]:
        if case.process.env or "allocator" in case.settings:
            raise TrialFailedError("It needs a new interpreter, and a held script has its own.")
        self._script.await_threads()
        start = Start(
            replace(case, process=Process(fork=self.can_fork)),
            preloaded=None,
            scratch_folder=self._script.hello.scratch_folder,
        )
        trial = _HeldTrial(self._script, start, allowance_seconds, self._made_at)
        try:
            yield trial
        except Exception:
            trial.end()
            raise
        # Ctrl-C skips this: the whole script is about to be ended.
        trial.end()


class _HeldScript(Parent):
    """A parent that is there already, and whose output is not ours to read."""

    def __init__(self, connection: socket.socket) -> None:
        self.recent_output = ""
        # The sockets of trials in threads that have been told to end.
        self.ending: list[socket.socket] = []
        self._channel = Channel(connection)
        hello = self._receive("loading feedrate", IMPORT_LIMIT_SECONDS)
        assert isinstance(hello, Held)
        if hello.version != VERSION:
            raise UsageError(
                f"The script's interpreter has feedrate {hello.version}, and this is {VERSION}. "
                "Install the same version in both."
            )
        self.hello, self.can_fork = hello, hello.can_fork

    def wait_for(self, channel: Channel[Any], timeout_seconds: float) -> bool:
        return bool(readable([channel], timeout_seconds))

    def await_threads(self) -> None:
        self.ending = [each for each in self.ending if not _closes_soon(each, THREAD_GRACE_SECONDS)]
        if self.ending:
            raise TrialFailedError("An earlier trial is stuck in the script, and cannot be ended.")


class _HeldTrial(ForkedTrial):
    def __init__(
        self, script: _HeldScript, start: Start, allowance_seconds: float, made_at: str | None
    ) -> None:
        super().__init__(lambda _: (script, start), allowance_seconds)
        self._script = script
        self._made_at = made_at

    def answer(self) -> Any:
        """The loader was made long before the trial began to look, so only the hook saw where."""
        answer = super().answer()
        if not isinstance(answer, Profile) or answer.made_at:
            return answer
        tunables = [replace(each, where=each.where or self._made_at) for each in answer.tunables]
        return replace(answer, made_at=self._made_at, tunables=tunables)

    def end(self, grace_seconds: float | None = None) -> int | None:
        if self._script.can_fork:
            return super().end(grace_seconds)
        if self._process is not None:
            self._process = None
            self._send(messages.Stop())
            if not _closes_soon(self._channel.connection, grace_seconds or EXIT_SECONDS):
                self._script.ending.append(self._channel.connection)
        return None


def _closes_soon(connection: socket.socket, grace_seconds: float) -> bool:
    """Whether the other side closes it within the grace. If so, this side does too."""
    deadline = time.monotonic() + grace_seconds
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        while True:
            if not readable([connection], deadline - time.monotonic()):
                return False
            if not connection.recv(1 << 20):
                break
    connection.close()
    return True

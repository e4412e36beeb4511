"""Run trials on copies of a loader, in forks or threads of a job that waits between two steps."""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedrate.agent import messages
from feedrate.agent.case import Case, Process
from feedrate.agent.channel import readable
from feedrate.agent.messages import Start
from feedrate.agent.profile import Profile
from feedrate.runners.fork_server_link import ForkServer
from feedrate.runners.runner import TrialFailedError
from feedrate.runners.trial_process import EXIT_SECONDS, ForkedTrial

# A thread cannot be killed. One that has not ended is given this long again before the next trial.
THREAD_GRACE_SECONDS = 5.0


class CopyRunner:
    def __init__(
        self,
        connection: socket.socket,
        made_at: str | None,
        scratch_folder: Path,
        poll: Callable[[], None],
    ) -> None:
        """Raises `ServerLostError` if the job cannot serve. `poll` is called during a trial."""
        self._server = ForkServer(connection, str(scratch_folder))
        self.can_fork = self._server.greet().can_fork
        self._made_at, self._poll = made_at, poll
        # The sockets of trials in threads that have been told to end.
        self._ending: list[socket.socket] = []

    @contextlib.contextmanager
    def start(self, case: Case, allowance_seconds: float) -> Iterator[ForkedTrial]:
        if case.process.env or "allocator" in case.settings:
            raise TrialFailedError("It needs a new interpreter, and a job has its own.")
        self._ending = [
            each for each in self._ending if not _closes_soon(each, THREAD_GRACE_SECONDS)
        ]
        if self._ending:
            raise TrialFailedError("An earlier trial is stuck in the job, and cannot be ended.")
        start = Start(
            replace(case, process=Process(fork=self.can_fork)),
            preloaded=None,
            scratch_folder=self._server.scratch_folder,
        )
        trial = _CopyTrial(self._server, start, allowance_seconds, self._made_at, self._ending)
        trial.poll = self._poll
        try:
            yield trial
        finally:
            trial.end()


class _CopyTrial(ForkedTrial):
    _unforked = "thread"
    poll: Callable[[], None]

    def __init__(
        self,
        server: ForkServer,
        start: Start,
        allowance_seconds: float,
        made_at: str | None,
        ending: list[socket.socket],
    ) -> None:
        super().__init__(lambda _: (server, start), allowance_seconds)
        self._is_forked = start.case.process.fork
        self._made_at = made_at
        self._ending = ending

    def answer(self) -> Any:
        """The loader was made long before the trial began to look, so only the hook saw where."""
        answer = super().answer()
        if not isinstance(answer, Profile) or answer.made_at:
            return answer
        tunables = [replace(each, where=each.where or self._made_at) for each in answer.tunables]
        return replace(answer, made_at=self._made_at, tunables=tunables)

    def _seconds_left(self) -> float:
        self.poll()
        return super()._seconds_left()

    def end(self, grace_seconds: float | None = None) -> int | None:
        if self._is_forked:
            return super().end(grace_seconds)
        if self._process is not None:
            self._process = None
            self._send(messages.Stop())
            if not _closes_soon(self._channel.connection, grace_seconds or EXIT_SECONDS):
                self._ending.append(self._channel.connection)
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

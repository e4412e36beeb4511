"""The controller's handle on a fork server."""

import codecs
import contextlib
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import IO, Any

from feedrate.agent.case import Process
from feedrate.agent.channel import Channel, readable
from feedrate.agent.errors import UsageError
from feedrate.agent.messages import (
    Done,
    Hello,
    Import,
    Launch,
    Preload,
    Reap,
    ServerOrder,
    ServerReport,
)
from feedrate.agent.version import VERSION
from feedrate.runners.runner import TrialFailedError
from feedrate.runners.supervisor import Supervisor

# TensorFlow can take a minute to import from a cold network drive.
IMPORT_LIMIT_SECONDS = 300.0
ANSWER_LIMIT_SECONDS = 30.0
KEPT_OUTPUT_CHARACTERS = 12_000

# After a crash, the interpreter lists every extension module and, from Python 3.14 on, its own C
# stack. They would crowd out the user's lines.
_CRASH_DETAILS = ("Extension modules:", "Current thread's C stack trace", '  Binary file "')


class ServerLostError(TrialFailedError):
    """The fork server has died or hangs, and is of no further use."""


class ForkServer:
    def __init__(
        self,
        connection: socket.socket,
        scratch_folder: str,
        output: IO[bytes] | None = None,
        on_output: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`output` is what it and its trials print, where that is ours to read."""
        self.scratch_folder = scratch_folder
        self.preloaded: tuple[Import, ...] = ()
        # Once one trial has hung at its end, the later ones are not waited for as long.
        self.exits_hang = False
        self._channel: Channel[ServerReport] = Channel(connection)
        self._output = output
        self._on_output = on_output
        self._recent_output = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def greet(self, limit_seconds: float = ANSWER_LIMIT_SECONDS) -> Hello:
        hello = self._receive("starting", limit_seconds)
        assert isinstance(hello, Hello)
        self.pid = hello.pid
        return hello

    def preload(self, needed: Import) -> None:
        self._send(Preload(needed))
        self._answer(f"importing {needed.module}", IMPORT_LIMIT_SECONDS)
        self.preloaded += (needed,)

    def launch(self, order: Launch) -> tuple[int, socket.socket]:
        """A new trial's process id, and the socket to it."""
        self._recent_output = ""
        ours, theirs = socket.socketpair()
        try:
            # Open until the answer, since macOS may lose a descriptor that is closed on its way.
            with theirs:
                self._send(order)
                with contextlib.suppress(ConnectionError):
                    socket.send_fds(self._channel.connection, [b"."], [theirs.fileno()])
                return self._answer("starting a trial", ANSWER_LIMIT_SECONDS), ours
        except BaseException:
            ours.close()
            raise

    def reap(self, pid: int) -> int:
        """The exit code of a trial that has ended; negative for a signal."""
        self._send(Reap(pid))
        return self._answer("ending a trial", ANSWER_LIMIT_SECONDS)

    def wait_for(self, channel: Channel[Any], timeout_seconds: float) -> bool:
        """Whether a message is there. Meanwhile takes in what the processes print."""
        output = None if self._output is None or self._output.closed else self._output
        ready = readable([channel, output] if output else [channel], timeout_seconds)
        if output and output in ready:
            if data := os.read(output.fileno(), 1 << 16):
                text = self._decoder.decode(data)
                self._recent_output = (self._recent_output + text)[-KEPT_OUTPUT_CHARACTERS:]
                self._on_output(text)
            else:
                output.close()
        return channel in ready

    def last_lines(self) -> list[str]:
        self.wait_for(self._channel, 0)
        lines = self._recent_output.strip().splitlines()
        return [line for line in lines if not line.startswith(_CRASH_DETAILS)][-25:]

    def last_words(self) -> str:
        lines = self.last_lines()
        return "\nIts last output:\n" + "\n".join(lines).rstrip() if lines else ""

    def _send(self, order: ServerOrder) -> None:
        with contextlib.suppress(ConnectionError):  # which the missing answer reports
            self._channel.send(order)

    def _answer(self, doing: str, limit_seconds: float) -> int:
        done = self._receive(doing, limit_seconds)
        assert isinstance(done, Done)
        return done.number

    def _receive(self, doing: str, limit_seconds: float) -> ServerReport:
        deadline = time.monotonic() + limit_seconds
        while not self.wait_for(self._channel, deadline - time.monotonic()):
            if time.monotonic() >= deadline:
                raise ServerLostError(f"{doing.capitalize()} took over {limit_seconds:.0f} s.")
        try:
            return self._channel.receive()
        except EOFError:
            words = self.last_words()
            raise ServerLostError(
                f"The process that starts the trials was killed or crashed while {doing}.{words}"
            ) from None


class SupervisedServer(ForkServer):
    """One that is started for the cases that need such a process."""

    def __init__(self, process: Process, on_output: Callable[[str], None]) -> None:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as failing:
            failing.enter_context(ours)
            self._supervisor = supervisor = Supervisor(theirs, process.python, dict(process.env))
            failing.pop_all()
        super().__init__(ours, supervisor.scratch_folder, supervisor.output, on_output)
        try:
            self._check(process)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._channel.connection.close()
        self._supervisor.close()

    def _check(self, process: Process) -> None:
        python = process.python or sys.executable
        try:
            hello = self.greet()
        except ServerLostError:
            cause = (self.last_lines() or ["it printed nothing"])[-1]
            remedy = f" It needs feedrate {VERSION} installed." if process.python else ""
            raise UsageError(f"{python} cannot run trials: {cause}.{remedy}") from None
        if hello.version != VERSION:
            raise UsageError(
                f"{python} has feedrate {hello.version}, and this is {VERSION}. "
                "Install the same version in both."
            )
        # The dynamic loader passes over a preload that it cannot use, and goes on without it.
        if process.allocator and hello.allocator != process.allocator:
            raise TrialFailedError(
                f"The trials' interpreter runs on {hello.allocator or 'another allocator'}, "
                f"although {process.allocator} was asked for. It may be built for another "
                f"processor, or with an allocator of its own.{self.last_words()}"
            )

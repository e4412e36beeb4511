"""The controller's handle on a parent process, from which trials are forked."""

import codecs
import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import feedrate
from feedrate.agent.case import Process
from feedrate.agent.channel import Channel, readable
from feedrate.agent.errors import UsageError
from feedrate.agent.messages import Done, Failed, Hello, Import, Launch, ParentReport, Preload, Reap
from feedrate.agent.trial.processes import end_all, in_session
from feedrate.agent.trial.writes import LONGEST_WAIT_SECONDS
from feedrate.runners.runner import TrialFailedError, exception_for
from feedrate.runners.scratch_folder import remove_scratch
from feedrate.version import VERSION

# TensorFlow can take a minute to import from a cold network drive.
IMPORT_LIMIT_SECONDS = 300.0
ANSWER_LIMIT_SECONDS = 30.0
KEPT_OUTPUT_CHARACTERS = 6000

# `-c` puts the current folder on the path, where a user's file could hide a module of ours.
_BOOT = (
    "import sys; sys.path[:] = [p for p in sys.path if p] + "
    "[p for p in sys.argv[2:] if p not in sys.path]; "
    "from feedrate.runners.supervisor import main; main()"
)


class Parent:
    # Once one trial has hung at its end, the later ones are not waited for as long.
    exits_hang = False

    def __init__(self, process: Process, on_output: Callable[[str], None]) -> None:
        self.preloaded: tuple[Import, ...] = ()
        self.recent_output = ""
        self._scratch_folder: str | None = None
        self._on_output = on_output
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        ours, theirs = socket.socketpair()
        self._channel: Channel[ParentReport] = Channel(ours)
        python = process.python or sys.executable
        # Another interpreter must find its own copy: ours sits beside packages built for ours.
        fallback = [] if process.python else [str(Path(feedrate.__file__).parent.parent)]
        with theirs:
            try:
                self._keeper = subprocess.Popen(
                    [python, "-c", _BOOT, str(theirs.fileno()), *fallback],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    env={"PYTHONUNBUFFERED": "1", **os.environ, **dict(process.env)},
                    # Ctrl-C is for the controller alone, which then ends things in order.
                    start_new_session=True,
                )
            except OSError as error:
                ours.close()
                raise UsageError(
                    f"Cannot run {python}: {error.strerror}. --python takes an interpreter's path."
                ) from None
        try:
            self.hello = self._greeting(python, is_ours=not process.python)
            self._scratch_folder = self.hello.scratch_folder
            self._check_allocator(process.allocator)
        except BaseException:
            self.close()
            raise

    def preload(self, needed: Import) -> None:
        with contextlib.suppress(ConnectionError):  # which the missing answer reports
            self._channel.send(Preload(needed))
        self._answer(f"importing {needed.module}", IMPORT_LIMIT_SECONDS)
        self.preloaded += (needed,)

    def launch(self, fork: bool) -> tuple[int, socket.socket]:
        """A new trial's process id, and the socket to it."""
        self.recent_output = ""
        ours, theirs = socket.socketpair()
        try:
            # Open until the answer, since macOS may lose a descriptor that is closed on its way.
            with theirs:
                with contextlib.suppress(ConnectionError):
                    self._channel.send(Launch(fork))
                    socket.send_fds(self._channel.connection, [b"."], [theirs.fileno()])
                return self._answer("starting a trial", ANSWER_LIMIT_SECONDS), ours
        except BaseException:
            ours.close()
            raise

    def reap(self, pid: int) -> int:
        """The exit code of a trial that has ended; negative for a signal."""
        with contextlib.suppress(ConnectionError):
            self._channel.send(Reap(pid))
        return self._answer("ending a trial", ANSWER_LIMIT_SECONDS)

    def wait_for(self, channel: Channel[Any], timeout_seconds: float) -> bool:
        """Whether a message is there. Meanwhile takes in what the processes print."""
        output = self._keeper.stdout
        assert output is not None
        ready = readable([channel] if output.closed else [channel, output], timeout_seconds)
        if output in ready:
            if data := os.read(output.fileno(), 1 << 16):
                text = self._decoder.decode(data)
                self.recent_output = (self.recent_output + text)[-KEPT_OUTPUT_CHARACTERS:]
                self._on_output(text)
            else:
                output.close()
        return channel in ready

    def last_words(self) -> str:
        self.wait_for(self._channel, 0)
        lines = self.recent_output.strip().splitlines()
        # After a crash, the interpreter lists every extension module, which helps nobody.
        kept = [line for line in lines if not line.startswith("Extension modules:")][-25:]
        return "\nIts last output:\n" + "\n".join(kept).rstrip() if kept else ""

    def close(self) -> None:
        """Tell the keeper to clean up, and wait until it has."""
        self._channel.connection.close()
        assert self._keeper.stdin is not None
        assert self._keeper.stdout is not None
        # A byte as well as the close, in case a fork of this process holds the pipe open.
        with contextlib.suppress(BrokenPipeError), self._keeper.stdin as lifeline:
            lifeline.write(b".")
        # The pipe is read to the last, since a print into a closed one would raise in mid-write.
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS + ANSWER_LIMIT_SECONDS
        with contextlib.closing(self._keeper.stdout) as output:
            while self._keeper.poll() is None and time.monotonic() < deadline:
                if not output.closed and readable([output], 0):
                    os.read(output.fileno(), 1 << 16)
                time.sleep(0.002)
        self._keeper.kill()
        if self._keeper.wait() != 0:  # it was killed itself, and has left its work to us
            end_all(lambda: in_session(self._keeper.pid))
            if self._scratch_folder:
                remove_scratch(self._scratch_folder)

    def _greeting(self, python: str, is_ours: bool) -> Hello:
        try:
            hello = self._receive("starting", ANSWER_LIMIT_SECONDS)
        except TrialFailedError:
            cause = (self.recent_output.strip().splitlines() or ["it printed nothing"])[-1]
            remedy = "" if is_ours else f" It needs feedrate {VERSION} installed."
            raise UsageError(f"{python} cannot run trials: {cause}.{remedy}") from None
        if isinstance(hello, Failed):
            raise exception_for(hello)
        assert isinstance(hello, Hello)
        if hello.version != VERSION:
            raise UsageError(
                f"{python} has feedrate {hello.version}, and this is {VERSION}. "
                "Install the same version in both."
            )
        return hello

    def _check_allocator(self, wanted: str | None) -> None:
        """The loader passes over a preload that it cannot use, and goes on without it."""
        if wanted and self.hello.allocator != wanted:
            raise TrialFailedError(
                f"The trials' interpreter runs on {self.hello.allocator or 'another allocator'}, "
                f"although {wanted} was asked for. It may be built for another processor, or "
                f"with an allocator of its own.{self.last_words()}"
            )

    def _answer(self, doing: str, limit_seconds: float) -> int:
        done = self._receive(doing, limit_seconds)
        assert isinstance(done, Done)
        return done.number

    def _receive(self, doing: str, limit_seconds: float) -> ParentReport:
        deadline = time.monotonic() + limit_seconds
        while not self.wait_for(self._channel, deadline - time.monotonic()):
            if time.monotonic() >= deadline:
                raise ParentLostError(f"{doing.capitalize()} took over {limit_seconds:.0f} s.")
        try:
            return self._channel.receive()
        except EOFError:
            words = self.last_words()
            raise ParentLostError(
                f"The trials' parent process was killed or crashed while {doing}.{words}"
            ) from None


class ParentLostError(TrialFailedError):
    """The parent has died or hangs, and is of no further use."""

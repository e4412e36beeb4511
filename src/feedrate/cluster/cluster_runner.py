"""The controller's side: run each trial on the node that its rank names, as if it were here.

A `Link` starts the driver and talks to it. The `ClusterRunner` sorts what comes over the link into
its `RemoteTrial`s, and puts the nodes' times on this machine's clock.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from feedrate.agent.case import Case, Rank
from feedrate.agent.channel import Channel, decode, encode, readable
from feedrate.agent.errors import UsageError
from feedrate.agent.messages import Answer, Failed, Pause, Ready, Stop
from feedrate.agent.timeline.marks import Chunk, Go
from feedrate.cluster import address
from feedrate.cluster.protocol import (
    Begin,
    Connect,
    Connected,
    DriverReport,
    Ended,
    FromNode,
    Late,
    Lost,
    RankOrder,
    RankReport,
    Reply,
    ToNode,
    Working,
)
from feedrate.model.cluster import Node
from feedrate.runners.resources import Usage
from feedrate.runners.runner import (
    MissingModuleError,
    OutOfTimeError,
    TrialFailedError,
    exception_for,
)

# Joining takes a second or two. Where it cannot succeed, Ray goes on trying for minutes.
JOIN_LIMIT_SECONDS = 50.0
EXIT_LIMIT_SECONDS = 15.0
# The driver has shorter limits of its own, so it is silent for this long only if Ray hangs.
SILENCE_LIMIT_SECONDS = 180.0
# About ten seconds of exchanges, over which a clock drifts by under a millisecond.
KEPT_EXCHANGES = 100

_BOOT = "import sys; sys.path[:] = sys.argv[2:]; from feedrate.cluster.driver import main; main()"
_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the current folder and install its packages on every node.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Within a Ray job, keep the job's environment but for the working folder.
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",
}


class NodeLostError(TrialFailedError):
    """The trial's node has left the cluster, or no longer answers."""

    def __init__(self, node: int, reason: str) -> None:
        super().__init__(reason)
        self.node = node


class Link:
    """The driver's process, which has joined the cluster once this is made."""

    def __init__(self, order: Connect) -> None:
        variables = {**os.environ, **_VARIABLES}
        variables.pop("RAY_ADDRESS", None)
        if address.is_loopback(order.address):
            # Otherwise Ray replaces a loopback address by the one that routes to the internet.
            variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        ours, theirs = socket.socketpair()
        ours.settimeout(SILENCE_LIMIT_SECONDS)
        self._channel: Channel[DriverReport] = Channel(ours)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # The script's folder goes last, since a user's file could hide one of Ray's modules.
        paths = map(os.path.abspath, [*sys.path[1:], *sys.path[:1]])
        with theirs:
            self._driver = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(theirs.fileno()), *paths],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=variables,
                # Ctrl-C is for the controller alone, which then ends things in order.
                start_new_session=True,
            )
        try:
            self.nodes = self._connect(order)
        except BaseException:
            self.close()
            raise

    def send(self, order: Connect | ToNode) -> None:
        # If the driver has died, the next receive says so.
        with contextlib.suppress(OSError):
            self._channel.send(order)

    def receive(self) -> FromNode | Lost:
        """Raises EOFError once the driver has gone."""
        report = self._channel.receive()
        assert isinstance(report, FromNode | Lost)
        return report

    def last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return "\nRay's last output:\n" + "\n".join(lines[-8:]) if lines else ""

    def close(self) -> None:
        """Wait until the driver has ended the trials on every node."""
        # A shutdown as well as the close, in case a fork of this process holds the socket open.
        with self._channel.connection as connection, contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        self._log.close()
        try:
            self._driver.wait(EXIT_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._driver.kill()
            self._driver.wait()

    def _connect(self, order: Connect) -> list[Node]:
        self.send(order)
        limit_seconds = JOIN_LIMIT_SECONDS * address.join_tries(order.address)
        try:
            # The driver speaks once it has imported Ray, and again once it has joined.
            report = self._channel.receive()
            if isinstance(report, Working) and not readable([self._channel], limit_seconds):
                raise UsageError(
                    f"No Ray cluster answered at {order.address} within {limit_seconds:.0f} s. "
                    "On one of its nodes, give the head's own port, usually 6379. From outside, "
                    f"give ray://HOST:10001.{self.last_words()}"
                )
            while isinstance(report, Working):
                report = self._channel.receive()
        except EOFError:
            raise UsageError(
                f"Cannot join the Ray cluster at {order.address}.{self.last_words()}"
            ) from None
        if isinstance(report, Failed):
            raise exception_for(report)
        assert isinstance(report, Connected)
        return report.nodes


class RemoteClock:
    """Puts another machine's times on this one's clock, without assuming that the two agree.

    A reading was taken after it was asked for and before it came, whatever the network did.
    """

    def __init__(self) -> None:
        self._exchanges: deque[tuple[float, float]] = deque(maxlen=KEPT_EXCHANGES)

    def add(self, asked_at: float, reading: float, came_at: float) -> None:
        self._exchanges.append(((came_at - asked_at) / 2, (asked_at + came_at) / 2 - reading))

    @property
    def offset_seconds(self) -> float:
        """What to add to one of its readings, going by the quickest exchange."""
        return min(self._exchanges)[1]

    @property
    def error_seconds(self) -> float:
        return min(self._exchanges)[0]


class ClusterRunner:
    """Orders go out at once and reports are kept, so one thread can drive many trials together."""

    def __init__(self, link: Link, on_output: Callable[[str], None] = lambda _: None) -> None:
        self.nodes = link.nodes
        self._clocks = [RemoteClock() for _ in link.nodes]
        self.clock_error_seconds: float | None = None
        self.lost: dict[int, str] = {}
        self._link = link
        self._on_output = on_output
        self._trials: dict[int, RemoteTrial] = {}
        self._stopped: list[RemoteTrial] = []

    @contextlib.contextmanager
    def start(self, case: Case, allowance_seconds: float) -> Iterator["RemoteTrial"]:
        # What is left of earlier trials would compete with this one.
        while self._stopped:
            earlier = self._stopped.pop()
            while not earlier.ended and earlier.rank.node not in self.lost:
                self.take_news()
        trial = RemoteTrial(self, case.rank or Rank(0, 1, 0))
        self._trials[trial.rank.index] = trial
        self.send(trial.rank, Begin(case, allowance_seconds))
        try:
            yield trial
        except Exception:
            self._stop(trial)
            raise
        # Ctrl-C skips this: it may have come in the middle of a message. The driver cleans up.
        self._stop(trial)

    def send(self, rank: Rank, order: Begin | Go | Pause | Stop) -> None:
        message = encode(RankOrder(rank.index, order))
        self._link.send(ToNode(rank.node, message))

    def take_news(self) -> None:
        """Wait for one message. Every node answers often, or is reported lost."""
        try:
            news = self._link.receive()
        except EOFError:
            reason = f"the connection to the cluster ended.{self._link.last_words()}"
            self.lost = dict.fromkeys(range(len(self.nodes)), reason) | self.lost
            return
        if isinstance(news, Lost):
            self.lost[news.node] = news.reason
            return
        reply: Reply = decode(news.reply)
        self._clocks[news.node].add(news.asked_at, reply.clock_seconds, news.came_at)
        if reply.output:
            self._on_output(reply.output)
        for report in reply.reports:
            self._trials[report.rank].take(report)

    def offset_seconds(self, node: int) -> float:
        clock = self._clocks[node]
        self.clock_error_seconds = max(self.clock_error_seconds or 0.0, clock.error_seconds)
        return clock.offset_seconds

    def _stop(self, trial: "RemoteTrial") -> None:
        self.send(trial.rank, Stop())
        self._stopped.append(trial)


class RemoteTrial:
    """Every time that it gives is on this machine's `time.perf_counter`."""

    def __init__(self, runner: ClusterRunner, rank: Rank) -> None:
        self.rank = rank
        self.ended = False
        self.usage = Usage()
        self._runner = runner
        self._node = runner.nodes[rank.node]
        self._reports: deque[RankReport] = deque()
        self._reported_seconds = 0.0
        self._reported_at: float | None = None
        self._offset_seconds: float | None = None

    @property
    def spent_seconds(self) -> float:
        since = time.perf_counter() - self._reported_at if self._reported_at else 0.0
        return self._reported_seconds + since

    def prepare(self) -> Ready:
        ready = self._receive_while_starting()
        assert isinstance(ready, Ready)
        return replace(ready, node=self._node.id)

    def answer(self) -> Any:
        answer = self._receive()
        assert isinstance(answer, Answer)
        return answer.value

    def run(self, order: Go) -> Iterator[Chunk]:
        self._runner.send(self.rank, order)
        return self._chunks()

    def pause(self) -> None:
        self._runner.send(self.rank, Pause())

    def take(self, report: RankReport) -> None:
        self.ended = isinstance(report.body, Ended)
        if not self.ended:
            self._reports.append(report)
            self._reported_seconds = report.spent_seconds
            self._reported_at = time.perf_counter() if isinstance(report.body, Chunk) else None

    def _chunks(self) -> Iterator[Chunk]:
        chunk = self._receive_while_starting()  # a generator's imports run at its first item
        while True:
            assert isinstance(chunk, Chunk)
            yield replace(chunk, origin_seconds=self._here(chunk.origin_seconds))
            if chunk.last:
                return
            chunk = self._receive()

    def _here(self, node_seconds: float) -> float:
        """One offset for the whole trial, so that its durations are the node's own."""
        if self._offset_seconds is None:
            self._offset_seconds = self._runner.offset_seconds(self.rank.node)
        return node_seconds + self._offset_seconds

    def _receive_while_starting(self) -> Ready | Answer | Chunk:
        """A node that lacks a package stops the command, before other cases are measured."""
        try:
            return self._receive()
        except MissingModuleError as error:
            raise UsageError(f"{error}\nInstall it on that node.") from None

    def _receive(self) -> Ready | Answer | Chunk:
        while not self._reports:
            if reason := self._runner.lost.get(self.rank.node):
                raise NodeLostError(self.rank.node, f"The {self._node} was lost: {reason}")
            self._runner.take_news()
        report = self._reports.popleft()
        if report.usage:
            self.usage = report.usage
            self.usage.change_clock(self._here)
        body, where = report.body, f"Rank {self.rank.index}, on {self._node}"
        if isinstance(body, Late):
            raise OutOfTimeError(body.silent_seconds, f"{where}:\n{body.stacks}".rstrip())
        if isinstance(body, Failed) and body.unsendable:
            raise UsageError(
                f"{where}:\nThe source cannot be rebuilt there: {body.reason}. "
                "Install what it needs on the node, or name it as file.py:name."
            )
        if isinstance(body, Failed):
            raise exception_for(replace(body, reason=f"{where}:\n{body.reason}"))
        assert not isinstance(body, Ended)
        return body

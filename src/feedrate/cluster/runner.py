"""Run each trial on the node that its rank names, as if it were on this machine."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import msgspec

from feedrate.agent.case import Case, Rank
from feedrate.agent.channel import decode, encode
from feedrate.agent.errors import UsageError
from feedrate.agent.messages import Answer, Failed, Pause, Ready, Stop
from feedrate.agent.timeline.marks import Chunk, Go
from feedrate.cluster.clocks import RemoteClock
from feedrate.cluster.link import Link
from feedrate.cluster.messages import Begin, Ended, Late, Lost, RankOrder, RankReport, Reply, ToNode
from feedrate.runners.resources import Readings, Usage
from feedrate.runners.runner import NodeLostError, OutOfTimeError, TrialFailedError, exception_for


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
        self._link.send(ToNode(rank.node, msgspec.Raw(message)))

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
        except TrialFailedError as error:
            if str(error).rpartition("\n")[2].startswith("ModuleNotFoundError: "):
                raise UsageError(f"{error}\nInstall it on that node.") from None
            raise

    def _receive(self) -> Ready | Answer | Chunk:
        while not self._reports:
            if reason := self._runner.lost.get(self.rank.node):
                raise NodeLostError(f"The {self._node} was lost: {reason}")
            self._runner.take_news()
        report = self._reports.popleft()
        if report.usage:
            self.usage = report.usage
            for readings in vars(report.usage).values():
                if isinstance(readings, Readings):
                    readings.at = [self._here(at) for at in readings.at]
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

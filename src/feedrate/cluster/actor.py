"""The Ray actor on a node. A local runner runs each rank's trials, as it would on one machine."""

import contextlib
import os
import queue
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable

import psutil

from feedrate.agent.channel import decode, encode
from feedrate.agent.errors import FeedrateError
from feedrate.agent.messages import Answer, Failed, Pause, Stop
from feedrate.agent.timeline.marks import Go
from feedrate.cluster.protocol import Begin, Body, Ended, Late, RankOrder, RankReport, Reply
from feedrate.cluster.sent_code import NodeCode
from feedrate.runners.fork_server_link import KEPT_OUTPUT_CHARACTERS
from feedrate.runners.local import LocalRunner
from feedrate.runners.runner import (
    MissingModuleError,
    OutOfTimeError,
    TrialFailedError,
    UnsendableSourceError,
)
from feedrate.runners.trial_process import ForkedTrial

# A rank that is in the middle of an import takes longer. Its supervisor ends it later.
CLOSE_LIMIT_SECONDS = 3.0


class NodeActor:
    def __init__(self, code_folder: str | None, working_folder: str) -> None:
        _undo_rays_thread_limit()
        self._code = NodeCode(code_folder, working_folder)
        self._ranks: dict[int, _Rank] = {}
        self._reports: deque[RankReport] = deque()
        self._output: deque[str] = deque()

    def exchange(self, orders: list[bytes]) -> bytes:
        """Never waits, so that the time which the call takes bounds the clock's error."""
        for each in orders:
            message: RankOrder = decode(each)
            rank, order = message.rank, message.order
            if rank not in self._ranks:
                self._ranks[rank] = _Rank(rank, self._reports.append, self._output.append)
            if isinstance(order, Begin):
                os.chdir(self._code.working_folder(order.case))
                order = Begin(self._code.localised(order.case), order.allowance_seconds)
            self._ranks[rank].give(order)
        reports = [self._reports.popleft() for _ in range(len(self._reports))]
        output = "".join(self._output.popleft() for _ in range(len(self._output)))
        reply = Reply(time.perf_counter(), reports, output[-KEPT_OUTPUT_CHARACTERS:])
        return encode(reply)

    def close(self) -> None:
        for rank in self._ranks.values():
            rank.give(Stop())
            rank.give(None)
        deadline = time.monotonic() + CLOSE_LIMIT_SECONDS
        for rank in self._ranks.values():
            rank.join(max(deadline - time.monotonic(), 0))


def _undo_rays_thread_limit() -> None:
    """Ray gives a worker one OpenMP thread, unless the node has a setting of its own."""
    with contextlib.suppress(psutil.Error):
        if "OMP_NUM_THREADS" not in psutil.Process(os.getppid()).environ():
            os.environ.pop("OMP_NUM_THREADS", None)


class _Rank(threading.Thread):
    def __init__(
        self, rank: int, report: Callable[[RankReport], None], on_output: Callable[[str], None]
    ) -> None:
        super().__init__(daemon=True)
        self._rank, self._report, self._on_output = rank, report, on_output
        self._orders: queue.SimpleQueue[Begin | Go | Pause | Stop | None] = queue.SimpleQueue()
        self._trial: ForkedTrial | None = None
        self._stopped = False
        self.start()

    def give(self, order: Begin | Go | Pause | Stop | None) -> None:
        """None ends the thread."""
        if isinstance(order, Stop) and (trial := self._trial):
            trial.cut_off()  # it may be waiting for an item that never comes
        self._orders.put(order)

    def run(self) -> None:
        with LocalRunner(self._on_output) as runner:
            while (order := self._orders.get()) is not None:
                if isinstance(order, Begin):
                    self._attempt(runner, order)

    def _attempt(self, runner: LocalRunner, begin: Begin) -> None:
        try:
            with runner.start(begin.case, begin.allowance_seconds) as trial:
                self._trial, self._stopped = trial, False
                self._say(Answer(trial.answer()) if begin.case.task else trial.prepare())
                while go := self._next_go(trial):
                    self._time(trial, go)
        except OutOfTimeError as error:
            self._say(Late(error.silent_seconds, error.stacks), with_usage=True)
        except FeedrateError as error:
            self._say(Failed(str(error), error=type(error).__name__))
        except TrialFailedError as error:
            lacks_module = isinstance(error, MissingModuleError)
            self._say(Failed(str(error), summary=error.summary, lacks_module=lacks_module))
        except UnsendableSourceError as error:
            self._say(Failed(str(error), unsendable=True))
        except Exception:  # the controller would wait for ever for a thread that had died
            self._say(Failed(traceback.format_exc()))
        self._say(Ended())
        self._trial = None

    def _next_go(self, trial: ForkedTrial) -> Go | None:
        """The wait for the other ranks does not count against this one's allowance."""
        began = time.perf_counter()
        while not self._stopped:
            order = self._orders.get()
            if isinstance(order, Go):
                trial.excuse(time.perf_counter() - began)
                return order
            self._stopped = isinstance(order, Stop)
        return None

    def _time(self, trial: ForkedTrial, go: Go) -> None:
        for chunk in trial.run(go):
            self._say(chunk, with_usage=chunk.last)
            if not chunk.last and not self._orders.empty():
                if isinstance(self._orders.get(), Stop):
                    self._stopped = True
                    return
                trial.pause()

    def _say(self, body: Body, with_usage: bool = False) -> None:
        trial = self._trial
        usage = trial.usage if trial and with_usage else None
        self._report(RankReport(self._rank, body, trial.spent_seconds if trial else 0.0, usage))

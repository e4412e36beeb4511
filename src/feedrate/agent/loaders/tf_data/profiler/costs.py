"""Each stage's cost for a record, from both runs."""

from statistics import fmean

from ....profile import StageCost
from ..graph import copies, traits
from ..graph.plan import Plan, Stage
from .runs import SerialRun, Watched
from .work import Split, Work, undisturbed

_ASYNCHRONOUS = ("MapAndBatchDataset", "ParseExampleDataset", "DataServiceDataset")
_NOT_SERIAL = "It has no serial form, so its time may be a wait for its own threads."


class Costs:
    def __init__(self, plan: Plan, written: Watched, serial: SerialRun) -> None:
        self._plan, self._written, self._serial = plan, written, serial
        self._totals, self._window = serial.watched.totals, serial.watched.window
        self._idle = {stage.key for stage in copies.behind_caches(plan)}
        self._work = Work(serial)

    def of(self, stage: Stage) -> StageCost:
        timed = None if stage.key in self._idle else self._serial.watched.stage(stage.key)
        split = self._work.split(timed) if timed else Split()
        lines = self._work.lines(timed) if timed else []
        records, made_at = self._window.records, traits.made_at(stage)
        calls, shrunk = self._calls_per_record(stage)
        size = self._serial.element_bytes.get(_stand_in(stage).key)
        cpu, gil = split.cpu_seconds, split.gil_seconds
        return StageCost(
            name=stage.name,
            role=traits.role(stage),
            where=lines[0].where if lines else made_at,
            made_at=made_at,
            runs_in="threads" if self._in_background(stage) else "consumer",
            parallelism=traits.parallelism(self._plan, stage),
            cpu_seconds=cpu / records,
            core_wait_seconds=self._core_wait(cpu / records),
            gil_wait_seconds=self._gil_wait(stage, timed),
            blocked_seconds=split.blocked_seconds / records,
            gil_share=gil / cpu if cpu and gil is not None else None,
            calls_per_record=None if calls is None else calls / shrunk,
            output_bytes_per_record=size * calls if size is not None and calls else None,
            lines=lines,
            opaque=_NOT_SERIAL if stage.op.startswith(_ASYNCHRONOUS) else None,
        )

    def hand_over(self) -> StageCost:
        """What Python's `next` adds to each item. It is part of no op's cost."""
        around = self._totals.around(self._serial.watched.plan.last, self._window.nexts)
        items = self._written.window.items / self._written.window.records
        return StageCost(
            name="next",
            role="hand-over",
            cpu_seconds=undisturbed(around) * items,
            core_wait_seconds=self._core_wait(undisturbed(around) * items),
            calls_per_record=items,
        )

    def _core_wait(self, cpu_seconds: float) -> float | None:
        usage = self._written.window.usage
        return None if usage.core_wait_seconds is None else cpu_seconds * usage.wait_per_cpu_second

    def _gil_wait(self, stage: Stage, timed: Stage | None) -> float | None:
        """By how much a stage's Python ran longer beside other threads than alone."""
        beside, python = self._written.stage(stage.key), self._serial.python
        if timed is None or beside is None or timed not in python:
            return 0.0
        together = self._written.totals.python_seconds(beside)
        alone = self._totals.python_seconds(timed)
        own = self._work.split(timed).gil_seconds
        if own is None or not (together and alone):
            return None
        spent = python[timed].spent
        expected = sum(alone) - spent.core_wait_seconds + (self._core_wait(spent.cpu_seconds) or 0)
        longer = max(0.0, fmean(together) * len(alone) - expected)
        # A thread waits only while another holds the GIL.
        held = sum(self._work.split(each).gil_seconds or 0.0 for each in python)
        most = held * traits.parallelism(self._plan, stage) - own
        return min(longer, most) / self._window.records

    def _calls_per_record(self, stage: Stage) -> tuple[float | None, float]:
        """In the serial run, and how many times smaller its batches were at this stage."""
        if stage.key in self._idle:
            return 0.0, 1.0
        timed = self._serial.watched.stage(_stand_in(stage).key)
        calls = len(self._totals.calls[timed]) if timed else 0
        # Some ops, such as `ignore_errors`, cannot be named to the profiler.
        if timed is None or (not calls and any(self._totals.calls[each] for each in timed.inputs)):
            return None, 1.0
        return calls / self._window.records, self._serial.shrunk.get(timed, 1.0)

    def _in_background(self, stage: Stage) -> bool:
        """Whether a stage is run by threads that work ahead of the consumer."""
        plan = self._plan
        return traits.prefetches_by_default(plan) or any(
            traits.kind(later) == "prefetch"
            or traits.parallel_calls(plan, later) is not None
            or traits.parallelism(plan, later) > 1
            for later in plan.stages
            if stage in later.walk()
        )


def _stand_in(stage: Stage) -> Stage:
    """A prefetch or an option, which does nothing in the serial run, is like its input."""
    while stage.inputs and traits.kind(stage) in ("prefetch", "options"):
        stage = stage.inputs[0]
    return stage

"""Split each stage's time into CPU and waits, and among the user's lines."""

from collections import defaultdict
from dataclasses import dataclass

from feedrate.frameworks.tensorflow.graph import copies, origins, traits
from feedrate.frameworks.tensorflow.graph.plan import Plan, Stage
from feedrate.frameworks.tensorflow.profiling.labels import Place
from feedrate.frameworks.tensorflow.profiling.python_calls import Calls, Sampled
from feedrate.frameworks.tensorflow.profiling.runs import SerialRun, Watched
from feedrate.model.profile import LineCost, StageCost

_MOST_LINES = 5
_LEAST_LINE_SHARE = 0.02
# These have no serial form.
_ASYNCHRONOUS = ("MapAndBatchDataset", "ParseExampleDataset", "DataServiceDataset")


@dataclass(frozen=True)
class _Split:
    """Seconds over the whole of the serial run."""

    cpu: float = 0.0
    blocked: float = 0.0
    # The part of `blocked` that was spent outside Python.
    reading: float = 0.0
    gil: float | None = 0.0


class Costs:
    def __init__(self, plan: Plan, written: Watched, serial: SerialRun) -> None:
        self._plan, self._written, self._serial = plan, written, serial
        self._totals, self._window = serial.watched.totals, serial.watched.window
        self._idle = {stage.key for stage in copies.behind_caches(plan)}
        usage = self._window.usage
        self._running_share = 1 / (1 + usage.wait_per_cpu_second)
        # No clock tells whether a native op is blocked. But one stage works at a time, so the
        # time in which no thread ran or was ready to belongs to the ops that read files.
        asleep = usage.seconds - usage.cpu_seconds - (usage.core_wait_seconds or 0.0)
        asleep -= sum(calls.spent.blocked_seconds for calls in serial.python.values())
        reading = sum(map(self._reading, serial.watched.plan.stages))
        self._blocked_share = min(1.0, max(0.0, asleep) / reading) if reading else 0.0

    def stages(self) -> list[StageCost]:
        return [*map(self._stage, self._plan.stages), self._hand_over()]

    def _stage(self, stage: Stage) -> StageCost:
        timed = None if stage.key in self._idle else self._serial.watched.stage(stage.key)
        split = self._split(timed) if timed else _Split()
        records = self._window.records
        lines = self._lines(timed, split) if timed else []
        made_at = traits.made_at(stage)
        calls = self._calls_per_record(stage)
        size = self._serial.element_bytes.get(self._stand_in(stage).key)
        return StageCost(
            name=stage.name,
            role=traits.role(stage),
            where=lines[0].where if lines else made_at,
            made_at=made_at,
            runs_in="threads" if self._in_background(stage) else "consumer",
            parallelism=traits.parallelism(self._plan, stage),
            cpu_seconds=split.cpu / records,
            core_wait_seconds=self._core_wait(split.cpu / records),
            gil_wait_seconds=self._gil_wait(stage, timed, split),
            blocked_seconds=split.blocked / records,
            gil_share=min(1.0, split.gil / split.cpu)
            if split.cpu and split.gil is not None
            else None,
            calls_per_record=None if calls is None else calls / self._shrunk(stage),
            output_bytes_per_record=size * calls if size is not None and calls else None,
            lines=lines,
            opaque="It has no serial form, so its time may be a wait for its own threads."
            if stage.op.startswith(_ASYNCHRONOUS)
            else None,
        )

    def _hand_over(self) -> StageCost:
        """What Python's `next` adds to each item."""
        inside = self._totals.whole_seconds(self._serial.watched.plan.last)
        written = self._written.window
        per_item = max(0.0, self._window.next_seconds - inside) / self._window.items
        cpu = per_item * self._running_share * written.items / written.records
        return StageCost(
            name="next",
            role="hand-over",
            cpu_seconds=cpu,
            core_wait_seconds=self._core_wait(cpu),
            calls_per_record=written.items / written.records,
        )

    def _split(self, timed: Stage) -> _Split:
        calls = self._serial.python.get(timed) or Calls()
        # The ops of one call may run side by side.
        ops = sum(sum(each) for each in self._totals.ops[timed].values())
        native = max(0.0, max(self._totals.own_seconds(timed), ops) - calls.spent.seconds)
        reading = min(native, self._reading(timed) * self._blocked_share)
        share = calls.whole.gil_share if calls.spent.seconds else 0.0
        return _Split(
            cpu=calls.spent.cpu_seconds + (native - reading) * self._running_share,
            blocked=calls.spent.blocked_seconds + reading,
            reading=reading,
            gil=None if share is None else share * calls.spent.cpu_seconds,
        )

    def _reading(self, timed: Stage) -> float:
        if Place(timed, timed.op).reads or traits.kind(timed) in ("cache", "load"):
            return self._totals.own_seconds(timed)
        return sum(sum(each) for place, each in self._totals.ops[timed].items() if place.reads)

    def _core_wait(self, cpu_seconds: float) -> float | None:
        usage = self._written.window.usage
        return None if usage.core_wait_seconds is None else cpu_seconds * usage.wait_per_cpu_second

    def _gil_wait(self, stage: Stage, timed: Stage | None, split: _Split) -> float | None:
        """By how much a stage's Python ran longer beside other threads than alone."""
        beside = self._written.stage(stage.key)
        if timed is None or beside is None or timed not in self._serial.python:
            return 0.0
        if split.gil is None:
            return None
        together = python_seconds(self._written, beside)
        alone = python_seconds(self._serial.watched, timed)
        if not (together and alone):
            return None
        spent, records = self._serial.python[timed].spent, self._window.records
        cpu = spent.cpu_seconds / len(alone)
        expected = (sum(alone) - spent.core_wait_seconds) / len(alone) + (self._core_wait(cpu) or 0)
        longer = max(0.0, sum(together) / len(together) - expected) * len(alone)
        # A thread waits only while another holds the GIL.
        held = sum(self._split(each).gil or 0.0 for each in self._serial.python)
        others = held - split.gil / traits.parallelism(self._plan, stage)
        return min(longer, others * traits.parallelism(self._plan, stage)) / records

    def _lines(self, timed: Stage, split: _Split) -> list[LineCost]:
        found: dict[origins.Line, Sampled] = defaultdict(Sampled)
        calls = self._serial.python.get(timed) or Calls()
        python = calls.spent.cpu_seconds + calls.spent.blocked_seconds
        for line, sampled in calls.lines.items():
            scale = python / calls.whole.seconds
            found[line].seconds += sampled.seconds * scale
            found[line].blocked_seconds += sampled.blocked_seconds * scale
            found[line].gil_seconds += sampled.gil_seconds * scale
        reading = self._reading(timed)
        for place, times in self._totals.ops[timed].items():
            if place.op not in traits.PYTHON_OPS and (traced_at := place.line):
                blocked = sum(times) * split.reading / reading if place.reads and reading else 0.0
                found[traced_at].seconds += blocked + (sum(times) - blocked) * self._running_share
                found[traced_at].blocked_seconds += blocked
        whole = max(split.cpu + split.blocked, sum(each.seconds for each in found.values()))
        costs = [
            LineCost(
                where=line.where,
                function=line.function,
                share=each.seconds / whole,
                blocked_share=each.blocked_seconds / each.seconds,
                gil_share=each.gil_share,
            )
            for line, each in found.items()
            if each.seconds > whole * _LEAST_LINE_SHARE
        ]
        return sorted(costs, key=lambda cost: -cost.share)[:_MOST_LINES]

    def _stand_in(self, stage: Stage) -> Stage:
        """A prefetch or an option, which does nothing in the serial run, is like its input."""
        while stage.inputs and traits.kind(stage) in ("prefetch", "options"):
            stage = stage.inputs[0]
        return stage

    def _calls_per_record(self, stage: Stage) -> float | None:
        if stage.key in self._idle:
            return 0.0
        timed = self._serial.watched.stage(self._stand_in(stage).key)
        return len(self._totals.calls[timed]) / self._window.records if timed else None

    def _shrunk(self, stage: Stage) -> float:
        timed = self._serial.watched.stage(self._stand_in(stage).key)
        return self._serial.shrunk.get(timed, 1.0) if timed else 1.0

    def _in_background(self, stage: Stage) -> bool:
        """Whether a stage is run by threads that work ahead of the consumer."""
        plan = self._plan
        return traits.prefetches_by_default(plan) or any(
            stage in later.walk()
            and (
                traits.kind(later) == "prefetch"
                or traits.parallel_calls(plan, later) is not None
                or traits.parallelism(plan, later) > 1
            )
            for later in plan.stages
        )


def python_seconds(watched: Watched, stage: Stage) -> list[float]:
    """How long each call into Python took, with the wait for the GIL on the way in."""
    ops = watched.totals.ops[stage]
    return [each for place, times in ops.items() if place.op in traits.PYTHON_OPS for each in times]

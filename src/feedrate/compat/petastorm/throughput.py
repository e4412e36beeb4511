"""`reader_throughput`, with Petastorm's signature and result."""

import logging
import os
import pickle
import pstats
import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.agent.loaders import pipeline
from feedrate.agent.timeline.marks import Length
from feedrate.agent.trial.sources import NamedSource
from feedrate.compat.petastorm import source
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.options import checked_options, shuffling
from feedrate.model import values
from feedrate.model.result import Result
from feedrate.runners.inline import InlineRunner
from feedrate.runners.local import LocalRunner
from feedrate.runners.runner import Runner, TrialFailedError
from feedrate.timing.caveats import NOT_STEADY
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.repetition import Repetition

_log = logging.getLogger(__name__)

_EXTRA_ARGS = ("schema_fields", "cur_shard", "shard_count", "shuffle_row_groups")
# Many times what the reader holds ready, and 200 ticks of the system's CPU clock.
_SHORTEST_SECONDS = 2.0
# Petastorm sets no limit, so this only ends a hang.
_HANG_SECONDS = 3600.0
# A second trial is this much longer than it seems to need, so that no third is.
_MARGIN = 1.5
_FUNCTIONS_SHOWN = 40


class BenchmarkResult(NamedTuple):
    time_mean: float
    samples_per_second: float
    memory_info: Any
    """psutil's `memory_full_info`, summed over the reading process and its workers."""
    cpu: float
    """In percent of one core, workers included."""


class WorkerPoolType(Enum):
    THREAD = "thread"
    PROCESS = "process"
    NONE = "dummy"

    def __str__(self) -> str:
        return self.value


class ReadMethod(Enum):
    TF = "tf"
    PYTHON = "python"

    def __str__(self) -> str:
        return self.value


def reader_throughput(
    dataset_url: str | os.PathLike[str],
    field_regex: Sequence[str] | None = None,
    warmup_cycles_count: int = 300,
    measure_cycles_count: int = 1000,
    pool_type: WorkerPoolType = WorkerPoolType.THREAD,
    loaders_count: int = 3,
    profile_threads: bool = False,
    read_method: ReadMethod = ReadMethod.PYTHON,
    shuffling_queue_size: int = 500,
    min_after_dequeue: int = 400,
    reader_extra_args: Mapping[str, Any] | None = None,
    pyarrow_serialize: bool = False,
    spawn_new_process: bool = True,
) -> BenchmarkResult:
    """Read single rows without end, and return their sustained rate.

    The cycle counts are minimums. docs/petastorm.md lists what differs from Petastorm's own.
    """
    if pyarrow_serialize:
        warnings.warn("pyarrow_serialize has no effect, as in Petastorm itself.", stacklevel=2)
    values.at_least("warmup_cycles_count", warmup_cycles_count, 0)
    values.at_least("measure_cycles_count", measure_cycles_count, 1)
    values.at_least("loaders_count", loaders_count, 1)
    # By their text, so that Petastorm's own enums are taken too.
    pool, method = WorkerPoolType(str(pool_type)), ReadMethod(str(read_method))
    options = checked_options(
        {
            "pool": "none" if pool is WorkerPoolType.NONE else pool.value,
            "workers": loaders_count,
            **_selection(field_regex, dict(reader_extra_args or {})),
        }
    )
    for warning in open_dataset(dataset_url).info().warnings:
        warnings.warn(warning, stacklevel=2)
    queue = None
    if method is ReadMethod.TF:
        values.at_least("shuffling_queue_size", shuffling_queue_size, 0)
        values.at_least("min_after_dequeue", int(min_after_dequeue), 0)
        # A size of 0 asks for no shuffling.
        kept = int(min_after_dequeue) if shuffling_queue_size else 0
        queue = shuffling(shuffling_queue_size or None, kept, room=1)
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="feedrate-")))
        job = source.Job(os.fspath(dataset_url), options, queue, warmup_cycles_count, folder)
        local = cleanup.enter_context(LocalRunner(_log.debug)) if spawn_new_process else None
        # What a queue gives up from its own stock says nothing of the reader.
        fewest_rows = max(measure_cycles_count, 2 * queue.capacity if queue else 0)
        result = _long_enough(job, local, fewest_rows)
        memory_info = source.read_memory(folder)
        if profile_threads:
            _trial(replace(job, profile=True), local, _SHORTEST_SECONDS)
            stats = pstats.Stats(str(folder / source.PROFILE))
            stats.sort_stats("cumulative").print_stats(_FUNCTIONS_SHOWN)
    if any(caveat.code == NOT_STEADY for caveat in result.warnings):
        _log.warning("The rate had not settled. More measure cycles give it longer.")
    assert result.rate is not None
    if result.busy_cores is None:
        raise TrialFailedError("The system gave no reading of the CPU time.")
    rate = result.rate.value
    return BenchmarkResult(1 / rate, rate, memory_info, 100 * result.busy_cores)


def _selection(field_regex: Sequence[str] | None, extra: dict[str, Any]) -> dict[str, Any]:
    if refused := [name for name in extra if name not in _EXTRA_ARGS]:
        raise UsageError(
            f"reader_extra_args cannot hold {', '.join(map(repr, refused))}. "
            f"It takes: {', '.join(_EXTRA_ARGS)}."
        )
    index, count = extra.get("cur_shard"), extra.get("shard_count")
    if (index is None) != (count is None):
        raise UsageError("Give both cur_shard and shard_count, or neither.")
    fields = extra.get("schema_fields", field_regex) or ()
    fields = [fields] if isinstance(fields, str) or hasattr(fields, "name") else fields
    if not isinstance(fields, list | tuple | set) or not all(
        isinstance(getattr(field, "name", field), str) for field in fields
    ):
        raise UsageError("The fields must be a list of regexes or of UnischemaFields.")
    return {
        "fields": [f if isinstance(f, str) else re.escape(f.name) for f in fields],
        "shuffle_files": extra.get("shuffle_row_groups", True),
        "shard_index": index or 0,
        "shard_count": 1 if count is None else count,
    }


def _long_enough(job: source.Job, runner: Runner | None, fewest_rows: int) -> Result:
    seconds = _SHORTEST_SECONDS
    while True:
        result = _trial(job, runner, seconds)
        (trial,) = result.trials
        timed_seconds = trial.seconds - trial.first_item_seconds
        _log.info("Timed %d rows at %.2f samples/sec.", trial.window_records, trial.rate)
        # A long first wait may have filled buffers that take as long to drain.
        shortfall = max(
            fewest_rows / trial.window_records, trial.first_item_seconds / timed_seconds
        )
        if shortfall <= 1:
            return result
        # A window can be short by chance, so only a lack of rows in all asks for over twice.
        seconds = _MARGIN * max(min(shortfall, 2), fewest_rows / trial.records) * timed_seconds


def _trial(job: source.Job, runner: Runner | None, seconds: float) -> Result:
    arguments = {"job": job}
    named = NamedSource(source.__name__, "rows", is_file=False, arguments=pickle.dumps(arguments))
    case = Case("the reader", named, process=values.process(None, None), records_per_item=1)
    runner = runner or InlineRunner(lambda _: pipeline.build(source.rows, arguments, case))
    goal = Goal(_HANG_SECONDS + seconds, Length(seconds=seconds), most_trials=1)
    repetition = Repetition(case, goal, runner, _Logged())
    repetition.run_trial()
    result = repetition.result()
    if result.status != "ok":
        raise TrialFailedError(result.reason or "The trial gave no rate.")
    return result


class _Logged(Observer):
    def interval(self, case: Case, seconds: float, rate: float, gauges: dict[str, int]) -> None:
        _log.debug("%.2f samples/sec at %.2f s.", rate, seconds)

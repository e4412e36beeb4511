"""The stages of a Ray dataset: its operators by Ray's statistics, and the rest by the profiler."""

from __future__ import annotations

import time
import weakref
from typing import Any

from ray.data import Dataset
from ray.data._internal.block_batching import iter_batches

from ..patches import Method, Patches, optional
from ..profiler.stage import COLLATING, DELIVER, READING, SERVER, LibraryStages, Stage, always
from ..profiler.state import STATE, TIMING

_FETCH = Stage("fetch blocks", "read", READING)
_FORMAT = Stage("format", "batch", COLLATING)
_COLLATE = Stage("collate", "batch", COLLATING + 1)
_FINALIZE = Stage("finalize", "batch", COLLATING + 2)
# Those that `prefetch_batches` acts on.
TUNED = (_FETCH.name, _FORMAT.name, _COLLATE.name)
# Ray's name for all of the threads that run them.
_THREADS = "iter_threaded"
_IN_WORKERS = "it runs in Ray's workers, and these figures are Ray's own"
_IN_A_SPLIT = "only the wait for a split's blocks can be seen, and not the operators that make them"
# Summing up a few thousand blocks takes some milliseconds.
_NOTE_SECONDS = 1.0

# By loader: its latest executor, and when its statistics were last noted.
_executors: dict[str | None, weakref.ref[Any]] = {}
_noted_at: dict[str | None, float] = {}


def starved_share(dataset: Any) -> float:
    """Of the time since its pass's first block: waiting for its workers to make another."""
    stats = dataset._cache.get_stats()
    if dataset._current_executor is None:  # it has been materialized
        return 0.0
    # The first block comes before the statistics do, and those behind it may come much later.
    waited = stats.iter_get_ref_bundles_s.get()
    passed = stats.iter_total_blocked_s.get() + stats.iter_user_s.get()
    first = min(stats.iter_time_to_first_batch_s.get(), waited)
    return float((waited - first) / (passed - first)) if passed > first else 1.0


def _install(patches: Patches) -> None:
    with optional():
        patches.wrap(Dataset, "_execute_to_iterator", _noting_executor)
        patches.after(iter_batches.BatchIterator, "yield_batch_context", _note_batch)


def _noting_executor(original: Method) -> Method:
    def execute(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if (member := STATE.working()) and hasattr(result[-1], "get_stats"):
            _executors[member.loader] = weakref.ref(result[-1])
        return result

    return execute


def _note_batch(batches: Any, *_: Any) -> None:
    member, now = STATE.working(), time.perf_counter()
    if not member or STATE.mode != TIMING or now < _noted_at.get(member.loader, 0) + _NOTE_SECONDS:
        return
    loader, _noted_at[member.loader] = member.loader, now
    most = getattr(iter_batches, "DEFAULT_FORMAT_THREADPOOL_NUM_WORKERS", 1)
    threads = max(min(batches._prefetch_batches, most), 1)
    at_once = {_FETCH.name: 1, _FORMAT.name: threads, _COLLATE.name: threads, _FINALIZE.name: 1}
    STATE.note(loader, "fact", "at_once", at_once)
    STATE.note(loader, "most", ("runs", _FORMAT, _THREADS), {"seen": 1})
    executor = _executors[loader]() if loader in _executors else None
    if executor is not None:
        STATE.note(loader, "fact", "outside_stages", _operators(executor.get_stats().to_summary()))
    elif (batches._dataset_tags or {}).get("split_index") is not None:
        STATE.note(loader, "fact", "outside_stages", _wait_for_blocks(batches._stats))


def _operators(summary: Any) -> list[dict[str, Any]]:
    """As the fields of each one's `StageCost`, from the source on."""
    found: list[dict[str, Any]] = []
    # The rows that an operator makes for each that reaches the loop, as a later filter drops some.
    rows_per_record = 1.0
    # The first has made the blocks of this pass's input, such as a dataset that was materialized.
    while summary is not None and summary.extra_metrics:
        for operator in reversed(summary.operators_stats):
            rows = operator.output_num_rows
            if not (rows and rows.sum and operator.wall_time and operator.time_total_s):
                continue
            scale, wall = rows_per_record / rows.sum, operator.wall_time.sum
            cpu = min(operator.cpu_time.sum, wall)
            found.append(
                {
                    "name": operator.operator_name,
                    "role": "transform",
                    "runs_in": "processes",
                    "parallelism": max(round(wall / operator.time_total_s), 1),
                    "cpu_seconds": cpu * scale,
                    "blocked_seconds": (wall - cpu) * scale,
                    "opaque": _IN_WORKERS,
                }
            )
        taken, made = (
            summary.extra_metrics.get(f"average_rows_{side}_per_task")
            for side in ("inputs", "outputs")
        )
        rows_per_record *= taken / made if taken and made else 1.0
        summary = next(iter(summary.parents), None)
    return found[::-1]


def _wait_for_blocks(stats: Any) -> list[dict[str, Any]]:
    """Without the longest, which is for the execution to start."""
    waits = stats.iter_get_ref_bundles_s
    seconds = (waits.get() - waits.max()) / max(stats.iter_rows_total, 1)
    stage = {"name": "Ray's operators", "role": "buffer", "runs_in": "processes"}
    return [{**stage, "blocked_seconds": seconds, "opaque": _IN_A_SPLIT}]


_WAITS = always(DELIVER)
STAGES = LibraryStages(
    rules={
        "/ray/data/iterator.py": {"_create_iterator": _WAITS},
        "/block_batching/iter_batches.py": {"prefetch_batches_locally": _WAITS},
        "/block_batching/util.py": {
            **dict.fromkeys(("iter_threaded", "_worker", "_locked_iter"), _WAITS),
            "_run": always(SERVER),
            "resolve_block_refs": always(_FETCH),
            "_format_batch": always(_FORMAT),
            "_collate_batch": always(_COLLATE),
            "_finalize_batch": always(_FINALIZE),
        },
        "/execution/streaming_executor.py": {"run": always(SERVER)},
    },
    install=_install,
)

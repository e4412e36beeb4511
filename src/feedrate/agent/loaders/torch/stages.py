"""The stages of PyTorch's DataLoader, and the facts about it that only the profiler needs."""

from __future__ import annotations

import contextlib
import os
import time
from types import CodeType
from typing import Any

from torch.utils.data import DataLoader, _utils, dataloader

from ...patches import Patches, hide_this_frame, optional
from ...profiler import call_tracer, transforms
from ...profiler.kernel import private_bytes
from ...profiler.stage import (
    COLLATING,
    DELIVER,
    FETCH,
    HANDING_OVER,
    IGNORED,
    SAMPLING,
    LibraryStages,
    Rule,
    Stage,
    always,
    hand_over,
)
from ...profiler.state import CONSUMER, OFF, STARTING, STATE, TIMING
from ...user_code import instructions, made_at

_SAMPLE = Stage("sample", "sample", SAMPLING)
_COLLATE = Stage("collate", "batch", COLLATING)
_PIN = Stage("pin memory", "hand-over", HANDING_OVER + 2)
# On an iterator: the worker of each task under way, and when the last result came.
_OWNERS, _WOKEN_AT = "_feedrate_owners", "_feedrate_woken_at"
_FETCHER_FILE = "/torch/utils/data/_utils/fetch.py"

LOADER_RULES = {
    "__iter__": always(IGNORED),
    "_shutdown_workers": always(IGNORED),
    "__next__": always(DELIVER),
    "_next_index": always(_SAMPLE),
}


def _fetch_rule(code: CodeType) -> Rule:
    """One function both fetches and collates, so its line tells which."""
    collating = {line for line, each in instructions(code) if each.argval == "collate_fn"}
    return lambda frame, outer: _COLLATE if frame.f_lineno in collating else FETCH


def batches_ready(iterator: Any) -> int | None:
    """Those that the workers have finished and the consumer has not taken."""
    try:
        early = sum(len(task) == 2 for task in iterator._task_info.values())
        return int(iterator._data_queue.qsize() + early)
    except (AttributeError, NotImplementedError):  # no workers; macOS
        return None


def _install(patches: Patches) -> None:
    patch_loader(patches, DataLoader, dataloader._MultiProcessingDataLoaderIter)
    with optional():
        patches.after(_utils.fetch._BaseDatasetFetcher, "__init__", _note_fetcher)
        STATE.announcing.update(("torch.utils.data.", "torchdata.stateful_dataloader."))
    for name in ("_MapDatasetFetcher", "_IterableDatasetFetcher"):
        with optional():
            patches.wrap(getattr(_utils.fetch, name), "fetch", _timed)


def patch_loader(patches: Patches, loader: type, iterator_with_workers: type) -> None:
    patches.after(loader, "__iter__", _note_loader)
    with optional():
        patches.after(iterator_with_workers, "_process_data", _note_arrival)
        patches.after(iterator_with_workers, "_process_data", _note_worker)
        patches.after(iterator_with_workers, "_get_data", _note_wait)


STAGES = LibraryStages(
    rules={
        "/torch/utils/data/dataloader.py": LOADER_RULES,
        _FETCHER_FILE: {"__init__": always(FETCH)},
        "/torch/utils/data/_utils/pin_memory.py": {"pin_memory": always(_PIN)},
        # The default collate function puts a worker's batch straight into shared memory.
        "/torch/storage.py": {"_new_shared": hand_over},
    },
    line_rules={_FETCHER_FILE: {"fetch": _fetch_rule}},
    datasets_in=("/torch/utils/data/",),
    unpacks_in=("/torch/multiprocessing/reductions.py",),
    install=_install,
)


def _note_loader(loader: Any) -> None:
    if (member := STATE.working()) and STATE.worker_of is None:
        workers = loader.num_workers
        facts = {
            "made_at": made_at(loader),
            "workers": workers,
            "workers_restart": workers > 0 and not loader.persistent_workers,
            "ordered": getattr(loader, "in_order", True),
            "items_in_flight": workers * loader.prefetch_factor if workers else None,
        }
        for name, value in facts.items():
            STATE.note(member.loader, "fact", name, value)


def _note_fetcher(fetcher: Any, *_: Any) -> None:
    if STATE.working():
        transforms.learn(fetcher.dataset, "torch.utils.data")
        STATE.ready()


def _note_arrival(iterator: Any, *_: Any) -> None:
    if STATE.mode == STARTING and (member := STATE.working()) and member.is_counted:
        # No tracer sees what workers make. Before the first item, it can only go to a buffer.
        records = getattr(iterator._index_sampler, "batch_size", None) or 1
        STATE.note(member.loader, "add", ("early",), {"records": records, "batches": 1})
    if STATE.mode == TIMING and (member := STATE.working()):
        STATE.note(member.loader, "add", ("batches",), {"received": 1})
        if STATE.activity and (ready := batches_ready(iterator)) is not None:
            point = ("counter", CONSUMER, "", time.perf_counter(), ready)
            STATE.note(member.loader, "span", "batches ready", point)


def _note_worker(iterator: Any, _batch: Any, worker: int | None = None, *_: Any) -> None:
    """It is counted here, as a worker that has run dry may have ended before the window."""
    if STATE.mode != TIMING or not (member := STATE.working()):
        return
    if worker is None:  # before PyTorch 2.6, which has forgotten the task by now
        done = iterator._rcvd_idx - 1
        # An epoch's first tasks go to the workers in their order.
        worker = done if done < iterator._num_workers else vars(iterator).get(_OWNERS, {}).get(done)
        vars(iterator)[_OWNERS] = {task: info[0] for task, info in iterator._task_info.items()}
    figures = {"epochs": not iterator._num_yielded, "dry": not all(iterator._workers_status)}
    STATE.note(member.loader, "add", ("deliveries",), figures)
    if worker is not None:
        STATE.note(member.loader, "add", ("delivered", worker), {"items": 1})


def _note_wait(iterator: Any) -> None:
    """A result has come, and has not been filed, so the tasks are as they were during the wait."""
    if STATE.mode != TIMING or not (member := STATE.working()):
        return
    now = time.perf_counter()
    began = max(vars(iterator).get(_WOKEN_AT, 0.0), member.entered_at, STATE.thread.window_began)
    vars(iterator)[_WOKEN_AT] = now
    tasks, is_alive = iterator._task_info.values(), iterator._workers_status
    done = {task[0] for task in tasks if len(task) == 2 and is_alive[task[0]]}
    held_up = done - {task[0] for task in tasks if len(task) == 1}
    # Squared, so that a slow batch's one long wait is not lost among those for every hand-over.
    weight = (now - began) ** 2
    figures = {"waited": weight, "held_up": weight * len(held_up) / len(is_alive)}
    STATE.note(member.loader, "add", ("deliveries",), figures)


def _timed(fetch: Any) -> Any:
    def wrapper(fetcher: Any, *args: Any, **kwargs: Any) -> Any:
        if STATE.worker_of is not None:
            _note_memory()
        elif STATE.mode == OFF:  # only in a worker does a window open in the middle of a batch
            try:
                return fetch(fetcher, *args, **kwargs)
            except BaseException as error:
                hide_this_frame(error)
                raise
        began = STATE.task_began = time.perf_counter()
        counting = None
        if STATE.mode not in (OFF, TIMING):
            # A stream's first batch may fill a buffer, so its calls are not typical.
            is_first = hasattr(fetcher, "dataset_iter") and not hasattr(fetcher, "_feedrate_used")
            fetcher._feedrate_used = True
            counting = call_tracer.begin_batch(typical=not is_first)
        made = False
        try:
            batch = fetch(fetcher, *args, **kwargs)
            made = True
            return batch
        except BaseException as error:
            hide_this_frame(error)
            raise
        finally:
            STATE.task_began = None
            if counting:
                counting.end_batch(made)
            if STATE.mode == TIMING:
                with contextlib.suppress(Exception):
                    _note_batch(began, made)

    return wrapper


def _note_memory() -> None:
    """A worker may live too briefly to be watched from outside. This takes milliseconds, so it
    is done after 2, 4, 8 and so on batches."""
    made, STATE.batches_begun = STATE.batches_begun, STATE.batches_begun + 1
    if STATE.mode != OFF and made > 1 and not made & (made - 1) and (size := private_bytes()):
        STATE.note(STATE.worker_of, "most", ("memory", os.getpid()), {str(made): size})


def _note_batch(began: float, made: bool) -> None:
    if not (member := STATE.working()):
        return
    now = time.perf_counter()
    within = now - max(began, STATE.thread.window_began)
    figures = {"made": made, "seconds": now - began, "seconds_in_window": within}
    STATE.note(member.loader, "add", ("batches",), figures)
    if made:
        STATE.note(member.loader, "offer", "batch_seconds", now - began)
        if STATE.activity and STATE.worker_of is not None:
            span = ("batch", f"worker {os.getpid()}", "batches", began, now - began)
            STATE.note(member.loader, "span", "make a batch", span)

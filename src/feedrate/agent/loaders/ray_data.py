"""What Ray Data's `iter_batches`, `iter_torch_batches` and `iter_rows` return.

Ray's workers make the blocks, and threads of this process cut them into batches. Nothing here
starts Ray or connects to it: a copy runs only in a process that the user's code has connected.
"""

from __future__ import annotations

import inspect
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import ray
from ray.data import iterator as iterators

from ..arguments import argument, pass_call_on
from ..errors import UsageError
from ..items.counts import Batching
from ..profile import Tunable, TunableKind
from ..settings import Settings, whole_number
from ..trial.sources import UnsendableError
from ..user_code import frames, pass_origin_on
from . import ray_stages
from .in_job import InJob
from .loader import Loader
from .proxies import proxy

if TYPE_CHECKING:
    from ..hook.wrappers import Found, Hook

_SETTING = "prefetch_batches"
# Of the time since a pass's first block. Less is the cost of asking for blocks that lie ready.
_MOST_STARVED_SHARE = 0.05


class RayLoader(Loader):
    kind = "Ray Data"
    classes = (iterators._IterableFromIterator,)
    stages = ray_stages.STAGES

    def batching(self, pipeline: Any) -> Batching | None:
        variables = _variables(pipeline)
        if "batch_size" in variables:
            return Batching((variables["batch_size"],))
        return Batching(()) if "batch_iterable" in variables else None

    def settings(self, pipeline: Any) -> Settings:
        variables = _variables(pipeline)
        return {_SETTING: variables[_SETTING]} if _SETTING in variables else {}

    def tunables(self, pipeline: Any) -> list[Tunable]:
        """It is also the number of threads that format and collate, up to a limit of Ray's."""
        given = argument(pipeline, _SETTING)
        is_torchs = _variables(pipeline).get("_finalize_fn") is not None
        call = given.call if given else "iter_torch_batches" if is_torchs else "iter_batches"
        kinds: tuple[TunableKind, ...] = ("threads", "waiting-threads")
        return [
            Tunable(
                kind=kind,
                setting=_SETTING,
                now=now,
                code=f"{call}(..., {_SETTING}={{}})",
                stages=ray_stages.TUNED,
                argument=given,
            )
            for now in self.settings(pipeline).values()
            for kind in kinds
        ]

    def risks(self, pipeline: Any) -> dict[str, TunableKind]:
        return {_SETTING: "threads"}

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        checked: Settings = {name: whole_number(name, value, 0) for name, value in settings.items()}
        return _made_again(pipeline, _source(pipeline), checked)

    def for_trial(self, pipeline: Any) -> Any:
        # It has been sent here from the user's process, and reading it would start Ray.
        if not ray.is_initialized():
            raise UnsendableError("its process is not connected to Ray")
        source = _source(pipeline)
        if getattr(source, "_world_size", 1) > 1:
            raise UsageError(
                "A shard of streaming_split gives nothing until all of the shards are read. "
                "Name the dataset's own iter_batches(), or use feedrate watch on the job."
            )
        return pipeline

    def watch(self, hook: Hook) -> None:
        def recognise(pipeline: Any) -> Found:
            """A loop inside one of a dataset's own methods, such as `take`, feeds no step."""
            modules = (str(each.f_globals.get("__name__")) for each in frames())
            rays_own = takewhile(lambda name: name.startswith("ray."), modules)
            return None if "ray.data.dataset" in rays_own else hook.watched(pipeline)

        def timing(original: Any) -> Any:
            begin = hook.beginning(recognise, original)

            def __iter__(pipeline: Any) -> Any:
                cursor = begin(pipeline)
                iterator = cursor.iterator
                return proxy(iterator, {"__iter__": lambda: iterator, "__next__": cursor.__next__})

            return __iter__

        hook.patches.wrap(self.classes[0], "__iter__", timing)

    def in_job(self, pipeline: Any) -> InJob:
        return _JobBatches(pipeline)


LOADER = RayLoader()


class _JobBatches(InJob):
    # A fork would share the job's connection, and have none of the threads that serve it.
    can_fork = takes_turns = False
    has_threads = gives_fresh_items = True
    # A new execution's tasks would compete with the steps long after its first batch.
    quick_restart_seconds = 0.0

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline)
        self._source = _source(pipeline)
        self._dataset = getattr(self._source, "_base_dataset", None)
        self._keeps_up: bool | None = None

    def roots(self, iterator: Any) -> list[Any]:
        collate = _variables(self.pipeline).get("_collate_fn")
        return [] if type(collate).__module__.startswith("ray.") else [collate]

    def why_no_queue(self, iterator: Any) -> str | None:
        if self._dataset is None:
            return "the other shards of its split would wait for it, or take its blocks"
        if getattr(self._source, "_checkpointer", None) is not None:
            return "its checkpoints would be ahead of the model"
        if _SETTING not in _variables(self.pipeline):
            return "its items are rows, which come a block at a time"
        if self._keeps_up is None:  # before any reading ahead
            self._keeps_up = ray_stages.starved_share(self._dataset) < _MOST_STARVED_SHARE
        if not self._keeps_up:
            return (
                "it waits for Ray's workers, which would go on making blocks in each pause, "
                "so that no steps after one would show the wait"
            )
        return None

    def why_no_copies(self) -> str | None:
        if self._dataset is None:
            return "a shard of a split cannot be read twice"
        if getattr(self._dataset.context, "checkpoint_config", None) is not None:
            return "a copy would write to the dataset's checkpoints"
        for step in self._dataset._logical_plan.dag.post_order_iter():
            if isinstance(getattr(step, "compute", None), ray.data.ActorPoolStrategy):
                return "a copy's actors would take resources that the job's own hold or need"
        return None

    def copy(self) -> Any:
        """Of the dataset too, which keeps its latest execution and that one's statistics."""
        dataset = ray.data.Dataset.copy(self._dataset, _deep_copy=True)
        return _made_again(self.pipeline, dataset.iterator(), {})


def _variables(pipeline: Any) -> dict[str, Any]:
    """Ray keeps the arguments only in the closure of the function that begins a pass."""
    function = pipeline.iterator_gen
    names = function.__code__.co_freevars if inspect.isfunction(function) else ()
    cells = getattr(function, "__closure__", None) or ()
    return {name: cell.cell_contents for name, cell in zip(names, cells)}


def _source(pipeline: Any) -> Any:
    """Its DataIterator. Rows come from batches."""
    variables = _variables(pipeline)
    inner = variables.get("batch_iterable")
    return variables.get("self") if inner is None else _source(inner)


def _made_again(pipeline: Any, source: Any, settings: Settings) -> Any:
    variables = _variables(pipeline)
    if source is None:
        return pipeline
    if "batch_iterable" in variables:
        made = source.iter_rows()
    else:
        taken = inspect.signature(source._iter_batches).parameters
        arguments = {name: value for name, value in variables.items() if name in taken}
        made = source._iter_batches(**{**arguments, **settings})
    pass_origin_on(pipeline, made)
    pass_call_on(pipeline, made)
    return made

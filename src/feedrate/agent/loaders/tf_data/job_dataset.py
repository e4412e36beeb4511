"""A tf.data pipeline in a running job. TensorFlow cannot be forked, so its copies share the job's
process, and with it any Python function that the pipeline calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.ops import script_ops

from ...experiment.reach import Reach
from ...hook.side_table import SideTable
from ...patches import Method, Patches, optional, replaced
from ...settings import Settings
from ...user_code import is_users_file
from ..in_job import InJob
from . import copies, op_graph, stage_settings, traits
from .executions import IN_A_GRAPH
from .watched_stages import TOKENS, chain

# On a dataset that `from_generator` has made: the function, and its variables at that time. A
# table of those would keep alive a dataset that its own function can reach.
_GENERATOR = "_feedrate_generator"
_checkpointed: SideTable[bool] = SideTable()


def note_sources(patches: Patches) -> None:
    """From now on, remember the generators that pipelines call and the iterators that are saved."""
    from tensorflow.python.data.ops import from_generator_op
    from tensorflow.python.trackable import base

    def noting_generator(original: Method) -> Method:
        def from_generator(generator: Any, *args: Any, **kwargs: Any) -> Any:
            dataset = original(generator, *args, **kwargs)
            with contextlib.suppress(Exception):
                reach = Reach([generator])
                setattr(dataset, _GENERATOR, (generator, reach, reach.state()))
            return dataset

        return from_generator

    def tracking(original: Method) -> Method:
        def track(parent: Any, trackable: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(trackable, tf.data.Iterator):
                _checkpointed.put(trackable, True)
            return original(parent, trackable, *args, **kwargs)

        return track

    patches.wrap(from_generator_op, "_from_generator", noting_generator)
    with optional():
        patches.wrap(base.Trackable, "_track_trackable", tracking)


class JobDataset(InJob):
    can_fork = False
    has_threads = gives_fresh_items = True
    takes_turns = False

    def epoch_items(self) -> int | None:
        items = (
            int(self.pipeline.cardinality()) if isinstance(self.pipeline, tf.data.Dataset) else -1
        )
        return items if items >= 0 else None

    def roots(self, iterator: Any) -> list[Any]:
        tokens = (token for stage in chain(self.pipeline) for token in TOKENS.get(stage) or ())
        functions = (getattr(each, "_func", each) for each in map(script_ops._py_funcs.get, tokens))
        return [*functions, *(each[0] for each in self._own_generators())]

    def why_no_queue(self, iterator: Any) -> str | None:
        if IN_A_GRAPH.get(iterator):
            return (
                "under steps_per_execution a graph fetches its batches, between its own steps. "
                "With --step-time, fixes are tried on a copy"
            )
        if _checkpointed.get(iterator):
            return "a checkpoint saves its iterator, and would be ahead of the model"
        return None

    def is_end(self, item: Any) -> bool:
        return isinstance(item, tf.experimental.Optional) and not item.has_value()

    def recast(self, item: Any, method: str) -> Any:
        if method == "get_next_as_optional":
            return tf.experimental.Optional.from_value(item)
        return item.get_value() if isinstance(item, tf.experimental.Optional) else item

    def why_no_copies(self) -> str | None:
        if not isinstance(self.pipeline, tf.data.Dataset):
            return "it is made for each replica by a function"
        for generator, reach, state in self._own_generators():
            if reason := _why_not_run_twice(generator, reach, state):
                return f"a copy would run its generator a second time, and {reason}"
        reach = Reach(self.roots(None))
        if reach.sources() or reach.seeks:
            return "a copy would read an iterator or an open file that the job's Python reads"
        try:
            plan = stage_settings.original_plan(self.pipeline)
        except op_graph.CANNOT_OPEN:
            return "its graph cannot be copied"
        nodes = [*plan.nodes.values(), *(n for f in plan.library.function for n in f.node_def)]
        ops = [node.op for node in nodes]
        if ops.count("GeneratorDataset") > len(self._own_generators()):
            return "a copy would run a generator of one of its functions a second time"
        if any(op.startswith(("DataService", "IO>", "QueueDequeue")) for op in ops):
            return "it reads from a service, whose records a copy would take"
        return None

    def copy(self) -> Any:
        """Of the graph. Iterating the dataset itself would advance the job's shuffles."""
        return stage_settings.apply(self.pipeline, {})

    def has_cache(self) -> bool:
        return self.pipeline.cardinality() != tf.data.INFINITE_CARDINALITY and any(
            traits.role(stage) == "cache"
            for stage in stage_settings.original_plan(self.pipeline).stages
        )

    @contextlib.contextmanager
    def sparing(self) -> Iterator[None]:
        """Setting the global seed, even to what it is, starts the job's random ops again."""
        seeds = getattr(context.context(), "_rng", None)
        state = seeds and seeds.getstate()
        try:
            # A cache's lock is the job's own, and none that a killed run has left.
            unlocked = replaced(copies, "locks", lambda _: [])
            with replaced(context.Context, "_set_global_seed", lambda *_: None), unlocked:
                yield
        finally:
            if seeds:
                seeds.setstate(state)

    def why_not_adopted(self, settings: Settings) -> str | None:
        if tf.distribute.has_strategy():
            return "a distribution strategy has made pipelines of its own from it"
        plan = stage_settings.original_plan(self.pipeline)
        if op_graph.holds_changing_values(plan.nodes):
            return "a copy of the pipeline would not follow the variables that it reads"
        if copies.locks(plan):
            return "it is still writing its cache file"
        return None

    def _own_generators(self) -> list[tuple[Any, Reach, list[Any]]]:
        return [vars(e)[_GENERATOR] for e in chain(self.pipeline) if _GENERATOR in vars(e)]


def _why_not_run_twice(generator: Any, reach: Reach, state: list[Any]) -> str | None:
    code = getattr(getattr(generator, "func", generator), "__code__", None)
    if not (code and is_users_file(code.co_filename)):
        return "that is a library's"
    if reach.sources():
        return "both would read one iterator"
    changed = reach.changed_since(state)
    return changed and f"both would change {changed}"

"""Turn ops into their parallel forms, and back."""

from typing import Any

import tensorflow as tf

from . import traits
from .plan import Plan, Stage

# For each parallel op: its serial form, and the inputs that this lacks.
_SERIAL = {
    "ParallelMapDatasetV2": ("MapDataset", slice(-1, None)),
    "ParallelInterleaveDatasetV4": ("InterleaveDataset", slice(-3, None)),
    "LegacyParallelInterleaveDatasetV2": ("InterleaveDataset", slice(-2, None)),
    "ParallelBatchDataset": ("BatchDatasetV2", slice(2, 3)),
}
# TensorFlow 2.16 has no such pool.
HAS_UNBOUNDED_POOL = "use_unbounded_threadpool" in tf.data.Dataset.map.__code__.co_varnames


def make_serial(node: Any) -> None:
    if node.op in _SERIAL:
        node.op, dropped = _SERIAL[node.op]
        del node.input[dropped]
        for attribute in ("deterministic", "use_unbounded_threadpool"):
            node.attr.pop(attribute, None)


def set_calls(plan: Plan, stage: Stage, calls: int) -> None:
    node = stage.node
    if node.op == "MapDataset":
        node.op = "ParallelMapDatasetV2"
        node.attr.pop("force_synchronous", None)
        node.input.append(plan.constant(calls))
    elif node.op == "ParallelMapDatasetV2":
        node.input[-1] = plan.constant(calls)
    elif node.op == "ParallelBatchDataset":
        node.input[2] = plan.constant(calls)
    else:
        _interleave(plan, stage, calls)


def set_cycle_length(plan: Plan, stage: Stage, length: int) -> None:
    position = -2 if stage.op == "InterleaveDataset" else -5
    stage.node.input[position] = plan.constant(length)
    if 0 < length < (traits.parallel_calls(plan, stage) or 0):
        stage.node.input[-1] = plan.constant(length)


def set_files_at_once(plan: Plan, stage: Stage, count: int) -> None:
    """What `num_parallel_reads` does, and what turns a flat map into an interleave."""
    if stage.op != "FlatMapDataset":
        make_serial(stage.node)
        del stage.node.input[-2:]
    stage.node.op = "InterleaveDataset"
    stage.node.input.extend([plan.constant(count), plan.constant(1)])
    _interleave(plan, stage, count)


def _interleave(plan: Plan, stage: Stage, calls: int) -> None:
    node = stage.node
    if node.op == "InterleaveDataset":
        node.op = "ParallelInterleaveDatasetV4"
        node.input.extend(plan.constant(int(tf.data.AUTOTUNE)) for _ in range(3))
    node.input[-1] = plan.constant(calls)
    # TensorFlow refuses more calls than there are open inputs.
    if calls > traits.cycle_length(plan, stage):
        node.input[-5] = plan.constant(calls)

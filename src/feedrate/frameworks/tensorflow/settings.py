"""Read a tf.data pipeline's settings, and copy it with others.

A stage's arguments are changed in the pipeline's serialised graph. Setting an attribute on a
stage does nothing, and calling the public API again would trace the user's functions anew.
"""

import re
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from feedrate.errors import UsageError
from feedrate.frameworks.adapter import true_or_false, whole_number
from feedrate.frameworks.naming import setting_names
from feedrate.model.case import Settings, SettingValue

# The attribute under which a rewritten copy keeps its original, whose Python functions it calls.
ORIGINAL = "_feedrate_original"

_PARALLEL_CALLS = "num_parallel_calls"
# For each op: the stage's name, and the position of each tunable input.
_TUNABLE: dict[str, tuple[str, dict[str, int]]] = {
    "MapDataset": ("map", {_PARALLEL_CALLS: -1}),
    "ParallelMapDatasetV2": ("map", {_PARALLEL_CALLS: -1}),
    "InterleaveDataset": ("interleave", {"cycle_length": -2}),
    "ParallelInterleaveDatasetV4": ("interleave", {"cycle_length": -5, _PARALLEL_CALLS: -1}),
    "ParallelBatchDataset": ("batch", {_PARALLEL_CALLS: 2}),
    "PrefetchDataset": ("prefetch", {"buffer_size": 1}),
    "ShuffleDataset": ("shuffle", {"buffer_size": 1}),
    "ShuffleDatasetV3": ("shuffle", {"buffer_size": 1}),
}
_THREADING = ("private_threadpool_size", "max_intra_op_parallelism")
_AUTOTUNE = re.compile(r"(tf\.data\.)?autotune|-1", re.IGNORECASE)


@dataclass(frozen=True)
class _Knob:
    node: Any
    setting: str
    position: int

    @property
    def is_serial_map(self) -> bool:
        return bool(self.node.op == "MapDataset")


def read(dataset: Any) -> Settings:
    options = dataset.options()
    found: Settings = {name: getattr(options.threading, name) for name in _THREADING}
    found["deterministic"] = options.deterministic
    try:
        graph = _graph(dataset)
    except tf.errors.OpError:
        return found  # a stage that cannot be serialised leaves only the options
    nodes = {node.name: node for node in graph.node}
    for name, knob in _knobs(graph).items():
        constant = nodes[knob.node.input[knob.position].partition(":")[0]]
        found[name] = None if knob.is_serial_map else int(_value(constant))
    return found


def apply(dataset: Any, settings: Settings) -> Any:
    options = tf.data.Options()
    of_stages = {}
    for name, value in settings.items():
        if name in _THREADING:
            setattr(options.threading, name, whole_number(name, value, 0))
        elif name == "deterministic":
            options.deterministic = true_or_false(name, value)
        else:
            of_stages[name] = value
    return (_rewritten(dataset, of_stages) if of_stages else dataset).with_options(options)


def _graph(dataset: Any) -> Any:
    ignore = tf.data.experimental.ExternalStatePolicy.IGNORE
    serialised = dataset._as_serialized_graph(external_state_policy=ignore)
    return tf.compat.v1.GraphDef.FromString(serialised.numpy())


def _value(constant: Any) -> Any:
    return tf.make_ndarray(constant.attr["value"].tensor)


def _knobs(graph: Any) -> dict[str, _Knob]:
    owners, knobs = [], []
    for node in graph.node:  # serialised from the source to the last stage
        stage, positions = _TUNABLE.get(node.op, ("", {}))
        for setting, position in positions.items():
            owners.append((stage, setting))
            knobs.append(_Knob(node, setting, position))
    return dict(zip(setting_names(owners), knobs, strict=True))


def _rewritten(dataset: Any, settings: Settings) -> Any:
    graph = _graph(dataset)
    knobs = _knobs(graph)
    for index, (name, value) in enumerate(settings.items()):
        knob = knobs[name]
        if value is None and knob.setting == _PARALLEL_CALLS:
            _make_serial(knob, name)
            continue
        constant = graph.node.add(name=f"feedrate_setting_{index}", op="Const")
        constant.attr["dtype"].type = tf.int64.as_datatype_enum
        number = tf.make_tensor_proto(_number(name, value, knob), tf.int64)
        constant.attr["value"].tensor.CopyFrom(number)
        if knob.is_serial_map:
            knob.node.op = "ParallelMapDatasetV2"
            knob.node.attr.pop("force_synchronous", None)
            knob.node.input.append(constant.name)
        else:
            knob.node.input[knob.position] = constant.name
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    copy = tf.data.experimental.from_variant(variant, dataset.element_spec)
    setattr(copy, ORIGINAL, dataset)
    return copy.with_options(dataset.options())


def _make_serial(knob: _Knob, name: str) -> None:
    if knob.node.op == "ParallelMapDatasetV2":
        knob.node.op = "MapDataset"
        del knob.node.input[-1]
        for attribute in ("deterministic", "use_unbounded_threadpool"):
            knob.node.attr.pop(attribute, None)
    elif not knob.is_serial_map:
        raise UsageError(f"{name} can be None only for a map. Use 1.")


def _number(name: str, value: SettingValue, knob: _Knob) -> int:
    if _AUTOTUNE.fullmatch(str(value)) and not knob.node.op.startswith("Shuffle"):
        return int(tf.data.AUTOTUNE)
    return whole_number(name, value, 0 if knob.node.op == "PrefetchDataset" else 1)

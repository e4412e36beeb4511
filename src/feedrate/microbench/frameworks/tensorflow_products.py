"""One product for each core in a TensorFlow session, placed round-robin on its CPU devices."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from feedrate.agent.spans import Activity
from feedrate.datasets.engines.tensorflow.step_stats import TracedSteps
from feedrate.microbench.cores.products import Products, ProductShape
from feedrate.microbench.frameworks.numpy_products import operands

v1 = tf.compat.v1


@dataclass(frozen=True)
class _SessionProducts(Products):
    session: Any = None
    targets: Any = None
    feeds: Any = None

    def traced(self, calls: int) -> Activity:
        steps = TracedSteps()
        for _ in range(calls):
            steps.run(self.session, self.targets, self.feeds)
        return steps.activity()


def build(source: ProductShape) -> Products:
    devices, inter, intra = (
        source.cores if name in source.follow else 1 for name in ("devs", "inter", "intra")
    )
    matrices = operands(source.size)
    feeds: dict[Any, Any] = {}

    def operand(matrix: Any, index: int) -> Any:
        """Each product has its own, or the optimiser would compute one product for all."""
        if source.constants:
            return tf.constant(matrix + index)
        placeholder = v1.placeholder(tf.float32, matrix.shape)
        feeds[placeholder] = matrix
        return placeholder

    with v1.Graph().as_default() as graph:
        targets = []
        for index in range(source.cores):
            with tf.device(f"/CPU:{index % devices}"):
                left, right = (operand(matrix, index) for matrix in matrices)
                # The op and not its value, whose way back to Python is not arithmetic.
                targets.append(tf.matmul(left, right, name=f"product_{index}").op)
    config = v1.ConfigProto(
        device_count={"CPU": devices, "GPU": 0},
        inter_op_parallelism_threads=inter,
        intra_op_parallelism_threads=intra,
    )
    session = v1.Session(graph=graph, config=config)
    placed = _placed(session, targets, feeds)
    return _SessionProducts(
        partial(session.run, targets, feeds),
        per_call=source.cores,
        facts={
            "devices": devices,
            "inter_op_threads": inter,
            "intra_op_threads": intra,
            "products_run": placed.total(),
            "placement": ", ".join(f"{count} on {name}" for name, count in placed.items()),
            "setting": _setting(devices, inter, intra),
        },
        session=session,
        targets=targets,
        feeds=feeds,
    )


def _placed(session: Any, targets: list[Any], feeds: dict[Any, Any]) -> Counter[str]:
    """The products on each device in the graphs that really run, after every optimisation."""
    metadata = v1.RunMetadata()
    session.run(targets, feeds, v1.RunOptions(output_partition_graphs=True), metadata)
    numbers = [
        int(re.findall(r"\d+", node.device)[-1])
        for graph in metadata.partition_graphs
        for node in graph.node
        if "MatMul" in node.op
    ]
    return Counter(f"CPU:{number}" for number in sorted(numbers))


def _setting(devices: int, inter: int, intra: int) -> str:
    lines = [
        f"tf.config.threading.set_inter_op_parallelism_threads({inter})",
        f"tf.config.threading.set_intra_op_parallelism_threads({intra})",
    ]
    if devices > 1:
        lines.append(
            'tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], '
            f"[tf.config.LogicalDeviceConfiguration()] * {devices})"
        )
    return "\n".join(lines)

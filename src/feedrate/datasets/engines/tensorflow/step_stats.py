"""A session's own account of its steps: each op by device, with arrows for the data."""

import re
import time
from collections.abc import Iterable
from typing import Any

from feedrate.agent.spans import Activity, Flow, Span, joined

# A node's label ends in "name = Op(input, input:1, ^control)".
_LABEL = re.compile(r" = ([^\s(]+)\((.*)\)")


class TracedSteps:
    """Runs session steps with FULL_TRACE. Run metadata holds one step, so each gets its own."""

    def __init__(self) -> None:
        import tensorflow as tf

        self._v1 = tf.compat.v1
        self._options = self._v1.RunOptions(trace_level=self._v1.RunOptions.FULL_TRACE)
        self.steps: list[Any] = []

    def run(self, session: Any, fetches: Any, feed_dict: Any = None) -> Any:
        metadata = self._v1.RunMetadata()
        values = session.run(fetches, feed_dict, options=self._options, run_metadata=metadata)
        self.steps.append(metadata)
        return values

    def activity(self) -> Activity:
        return to_activity(self.steps)


def to_activity(steps: Iterable[Any]) -> Activity:
    """From `RunMetadata` messages. Call it soon after: they are timed by the wall clock."""
    zero_ns = time.time_ns() - time.perf_counter_ns()
    return joined(_step(metadata.step_stats, zero_ns) for metadata in steps)


def _step(stats: Any, zero_ns: int) -> Activity:
    spans: list[Span] = []
    inputs: list[list[str]] = []
    for device in stats.dev_stats:
        row_ends_ns: list[int] = []
        for node in sorted(device.node_stats, key=_times_ns):
            start_ns, end_ns = _times_ns(node)
            # Not the node's thread: a waiting op leaves it, and would seem to hold the next ops.
            row = next((n for n, end in enumerate(row_ends_ns) if end <= start_ns), None)
            if row is None:
                row = len(row_ends_ns)
                row_ends_ns.append(0)
            row_ends_ns[row] = end_ns
            label = _LABEL.search(node.timeline_label)
            spans.append(
                Span(
                    name=label[1] if label else node.node_name,
                    category="Op",
                    process=device.device,
                    thread=f"ops {row + 1}",
                    start_seconds=(start_ns - zero_ns) / 1e9,
                    seconds=(end_ns - start_ns) / 1e9,
                    detail=node.node_name,
                )
            )
            inputs.append(label[2].split(", ") if label else [])
    return Activity(spans=spans, flows=_flows(spans, inputs))


def _times_ns(node: Any) -> tuple[int, int]:
    start_ns = node.all_start_nanos or 1000 * node.all_start_micros
    return start_ns, start_ns + (node.all_end_rel_nanos or 1000 * node.all_end_rel_micros)


def _flows(spans: list[Span], inputs: list[list[str]]) -> list[Flow]:
    """From the latest run of each input before an op, since a loop runs a node many times."""
    latest: dict[str, int] = {}
    flows = []
    for index in sorted(range(len(spans)), key=lambda index: spans[index].start_seconds):
        for tensor in dict.fromkeys(inputs[index]):
            source = latest.get(tensor.partition(":")[0])
            if source is not None:
                flows.append(Flow(tensor, source, index))
        latest[spans[index].detail] = index
    return flows

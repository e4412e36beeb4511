"""What can be seen of a tf.data pipeline without harm: its ops, and the Python that they call."""

from __future__ import annotations

from typing import Any

from ...hook.side_table import SideTable
from ...hook.windows import SHARED, SampledStages

# For each stage that calls Python: the tokens under which TensorFlow keeps the functions.
TOKENS: SideTable[list[str]] = SideTable()
# For each stage: the name of the library function that the user called, and the line.
CALLS: SideTable[tuple[str, str | None]] = SideTable()
# The functions that a watched loader calls.
TIMED: dict[str, Calls] = {}
MOST_STAGES = 64


class Calls:
    def __init__(self, name: str, profiler: Any) -> None:
        self.name = name
        self.profiler = profiler
        self.count = 0


def chain(dataset: Any) -> list[Any]:
    """The stages, each after its inputs."""
    found: list[Any] = []
    # What `distribute_datasets_from_function` returns is no stage, and holds a pipeline.
    is_stage = hasattr(dataset, "_inputs")
    waiting = [dataset] if is_stage else list(getattr(dataset, "_datasets", [dataset]))[:1]
    while waiting and len(found) < MOST_STAGES:
        stage = waiting.pop()
        if not any(stage is each for each in found):
            found.append(stage)
            waiting.extend(getattr(stage, "_inputs", list)())
    return found[::-1]


class GraphStages(SampledStages):
    """The profiler is entered around each Python function, in TensorFlow's threads."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._ops: list[dict[str, Any]] = []
        self._calls: dict[int, Calls] = {}
        self._tokens: list[str] = []
        self._records = 0

    def begin(self, pipeline: Any) -> None:
        self._release()
        self._ops, self._news_at = [], 0.0
        for stage in chain(pipeline):
            call, where = CALLS.get(stage) or (type(stage).__name__.strip("_"), None)
            # One call can make several stages.
            if not self._ops or (call, where) != (self._ops[-1]["name"], self._ops[-1]["where"]):
                self._ops.append({"name": call, "where": where, "parallelism": 1})
            if (parallel := getattr(stage, "_num_parallel_calls", None)) is not None:
                self._ops[-1]["parallelism"] = int(parallel)
            for token in TOKENS.get(stage) or ():
                index = len(self._ops) - 1
                calls = Calls(f"{self.name} {index}", SHARED.join(self))
                TIMED[token] = self._calls.setdefault(index, calls)
                self._tokens.append(token)

    def asked(self, is_evaluating: bool) -> None:
        if self._calls:
            super().asked(is_evaluating)

    def delivered(self, records: int, now: float) -> None:
        self._records += records
        super().delivered(records, now)

    def stop(self) -> None:
        self._release()
        super().stop()

    def _release(self) -> None:
        for token in self._tokens:
            TIMED.pop(token, None)
        self._tokens = []

    def _gather(self) -> dict[str, Any]:
        names = [op["name"] for op in self._ops]
        ops = [
            {**op, "label": name if names.count(name) == 1 else f"{name}[{names[:i].count(name)}]"}
            for i, (op, name) in enumerate(zip(self._ops, names))
        ]
        for index, calls in self._calls.items():
            if index < len(ops) and self._records:
                raw = calls.profiler.collect(calls.name)
                ops[index].update(profiler=raw, calls_per_record=calls.count / self._records)
        return {"ops": ops}

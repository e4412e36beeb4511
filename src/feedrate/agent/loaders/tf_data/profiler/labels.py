"""Name every op of a copy, so that a profiler's event leads back to a stage and a line."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..graph import origins, traits
from ..graph.plan import Plan, Stage

# The optimiser adds to an op's name at both ends, and keeps this.
_LABEL = re.compile(r"fr(\d+)x")
_READS = re.compile(r"ReadFile|MatchingFiles|IO>|" + "|".join(traits.FILE_READERS))


@dataclass(frozen=True, eq=False)
class Place:
    stage: Stage
    op: str
    # False for the stage itself, and true for an op inside one of its functions.
    inner: bool = False
    traced: Any = None
    # Whether its time includes that of other ops.
    encloses: bool = False

    @property
    def reads(self) -> bool:
        return bool(_READS.search(self.op))

    @property
    def line(self) -> origins.Line | None:
        return origins.op_line(self.traced)


class Labels:
    def __init__(self, plan: Plan) -> None:
        self._places: list[Place] = []
        self.place = cache(self._find)
        graphs: dict[str, Any] = {}
        for stage in plan.stages:
            graphs |= origins.traced_graphs(stage.dataset)
        done: set[str] = set()
        for stage in plan.stages:
            _name_iterator(stage.node, self._add(Place(stage, stage.op)))
            for function in traits.functions(plan, stage):
                if (name := function.signature.name) not in done:
                    done.add(name)
                    self._label(function, stage, graphs.get(name))

    def _find(self, event_name: str) -> Place | None:
        numbers = _LABEL.findall(event_name)
        return self._places[int(numbers[-1])] if numbers else None

    def _add(self, place: Place) -> str:
        self._places.append(place)
        return f"fr{len(self._places) - 1}x"

    def _label(self, function: Any, stage: Stage, graph: Any) -> None:
        traced = {op.name: op for op in graph.get_operations()} if graph else {}
        datasets = {node.name for node in function.node_def if "Dataset" in node.op}
        names = {}
        for node in function.node_def:
            encloses = any(value.func.name or value.list.func for value in node.attr.values())
            encloses |= any(name.partition(":")[0] in datasets for name in node.input)
            label = self._add(Place(stage, node.op, True, traced.get(node.name), encloses))
            names[node.name] = label
            if node.name in datasets:
                _name_iterator(node, label)

        def renamed(reference: str) -> str:
            control = "^" if reference.startswith("^") else ""
            name, colon, output = reference.lstrip("^").partition(":")
            is_node = control or colon  # anything else is an argument
            return f"{control}{names.get(name, name)}{colon}{output}" if is_node else reference

        for node in function.node_def:
            node.name = names[node.name]
            node.input[:] = map(renamed, list(node.input))
            node.attr.pop("_class", None)
        for key, reference in list(function.ret.items()):
            function.ret[key] = renamed(reference)
        for key, name in list(function.control_ret.items()):
            function.control_ret[key] = names.get(name, name)


def _name_iterator(node: Any, label: str) -> None:
    from tensorflow.core.framework import dataset_metadata_pb2
    from tensorflow.python.framework import op_def_registry

    definition = op_def_registry.get(node.op)
    if definition and any(attribute.name == "metadata" for attribute in definition.attr):
        metadata = dataset_metadata_pb2.Metadata(name=label.encode())
        node.attr["metadata"].s = metadata.SerializeToString()

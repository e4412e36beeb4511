"""Let the copies of a pipeline share the arrays that it holds in memory.

As a constant in a graph, an array is copied half a dozen times whenever the graph is built. A
variable that is assigned the array only points to it, and the graph needs only its name.
"""

import itertools
import weakref
from typing import Any

import tensorflow as tf

# Fewer cost less to copy than to share.
_FEWEST_VALUES = 1000
_PREFIX = "feedrate_array_"
_numbers = itertools.count()


def share_arrays(node: Any, dataset: Any, nodes: dict[str, Any]) -> None:
    """Replace the large constants that a source's node reads."""
    tensors = getattr(dataset, "_tensors", ())
    if node.op not in ("TensorDataset", "TensorSliceDataset") or len(tensors) != len(node.input):
        return
    for name, tensor in zip(node.input, tensors, strict=True):
        is_large = tensor.dtype != tf.variant and tensor.shape.num_elements() >= _FEWEST_VALUES
        if is_large and name in nodes and nodes[name].op == "Const":
            handle = _variable(tensor, dataset)
            nodes[handle.name] = handle
            nodes[name] = tf.compat.v1.NodeDef(name=name, op="ReadVariableOp", input=[handle.name])
            nodes[name].attr["dtype"].type = tensor.dtype.as_datatype_enum


def holds_changing_values(nodes: dict[str, Any]) -> bool:
    """Whether a graph has a snapshot of one of the user's variables or tables."""
    return any(
        node.op.startswith(("VarHandleOp", "Mutable")) and not name.startswith(_PREFIX)
        for name, node in nodes.items()
    )


def _variable(tensor: Any, owner: Any) -> Any:
    name = f"{_PREFIX}{next(_numbers)}"
    with tf.device("CPU:0"):
        handle = tf.raw_ops.VarHandleOp(dtype=tensor.dtype, shape=tensor.shape, shared_name=name)
        tf.raw_ops.AssignVariableOp(resource=handle, value=tensor)
    weakref.finalize(owner, _destroy, handle).atexit = False
    node = tf.compat.v1.NodeDef(name=name, op="VarHandleOp")
    node.attr["dtype"].type = tensor.dtype.as_datatype_enum
    node.attr["shape"].shape.CopyFrom(tensor.shape.as_proto())
    node.attr["shared_name"].s = name.encode()
    return node


def _destroy(handle: Any) -> None:
    with tf.init_scope():  # garbage may be collected while a function is traced
        tf.raw_ops.DestroyResourceOp(resource=handle)

"""How large the elements are that each stage gives."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import tensorflow as tf

from ..graph import traits
from ..graph.plan import Plan, Stage, flat_spec, spec_of

_UNSIZED = (tf.string, tf.variant, tf.resource)


def element_bytes(serial: Plan) -> dict[str, float]:
    """By stage key. Where the shapes do not tell, over the elements that make one item."""
    plan = serial.copy()
    seen: dict[Stage, list[int]] = defaultdict(list)
    stages = plan.stages
    unknown = [each for each in stages if not _passes_on(each) and _static(each) is None]
    taps = [plan.append(stage, _tap(seen[stage]), spec_of(stage)) for stage in unknown]
    if taps:
        next(iter(plan.build()), None)
    found: dict[Stage, float | None] = {}
    for stage in stages:
        if _passes_on(stage):
            source = stage.inputs[0]
            found[stage] = found.get(source.inputs[0] if source in taps else source)
        else:
            found[stage] = fmean(seen[stage]) if seen[stage] else _static(stage)
    return {stage.key: size for stage, size in found.items() if size is not None}


def _passes_on(stage: Stage) -> bool:
    return traits.kind(stage) in (*traits.BLIND, "cache", "filter")


def _static(stage: Stage) -> int | None:
    specs = flat_spec(stage)
    if any(spec.dtype in _UNSIZED or not spec.shape.is_fully_defined() for spec in specs):
        return None
    return sum(spec.shape.num_elements() * spec.dtype.size for spec in specs)


def _tap(sizes: list[int]) -> Any:
    def note(size: int) -> bool:
        sizes.append(int(size))
        return True

    def predicate(*element: Any) -> Any:
        tensors = tf.nest.flatten(element, expand_composites=True)
        size = tf.add_n([tf.constant(0, tf.int64), *map(_bytes, tensors)])
        return tf.ensure_shape(tf.numpy_function(note, [size], tf.bool), ())

    return lambda dataset: dataset.filter(tf.autograph.experimental.do_not_convert(predicate))


def _bytes(tensor: Any) -> Any:
    if tf.is_tensor(tensor) and tensor.dtype == tf.string:
        return tf.reduce_sum(tf.cast(tf.strings.length(tensor), tf.int64))
    if not tf.is_tensor(tensor) or tensor.dtype in _UNSIZED:
        return tf.constant(0, tf.int64)
    return tf.size(tensor, tf.int64) * tensor.dtype.size

"""What a check of a tf.data pipeline's records has to know of its randomness."""

from collections.abc import Callable
from typing import Any

from tensorflow.python.eager import context

from feedrate.frameworks.adapter import Check
from feedrate.frameworks.tensorflow import settings
from feedrate.frameworks.tensorflow.graph import traits
from feedrate.frameworks.tensorflow.graph.plan import CANNOT_OPEN


def for_checking(dataset: Any) -> Check | None:
    """Parallel calls draw from one stream in no fixed order, so a seed does not fix the values."""
    try:
        plan = settings.original_plan(dataset)
        draws = any(
            traits.is_random(plan, stage) and traits.kind(stage) != "shuffle"
            for stage in plan.stages
        )
    except CANNOT_OPEN:
        return None
    return Check(dataset, lambda _: None, drew_random=lambda: draws)


def note_randomness() -> Callable[[], object]:
    seed = context.global_seed()
    return lambda: context.set_global_seed(seed)

"""What a check of a tf.data pipeline's records has to know of its randomness."""

from collections.abc import Callable
from typing import Any

from tensorflow.python.eager import context

from ..loader import Check
from . import settings
from .graph import traits
from .graph.plan import CANNOT_OPEN, Plan, Stage

# The positions of a shuffle's two seeds among its inputs. Two zeros mean that it has none.
_SEEDS = (2, 3)


def for_checking(dataset: Any, seed: int) -> Check | None:
    """Parallel calls draw from one stream in no fixed order, so a seed does not fix the values."""
    try:
        plan = settings.original_plan(dataset)
        draws = any(
            traits.is_random(plan, stage) and traits.kind(stage) != "shuffle"
            for stage in plan.stages
        )
        if _shuffles(plan):
            dataset = _in_known_order(dataset)
    except CANNOT_OPEN:
        return None
    return Check(dataset, lambda *_: None, drew_random=lambda: draws)


def _shuffles(plan: Plan) -> list[Stage]:
    found = (each for each in plan.stages if each.op == "ShuffleDatasetV3")
    return [each for each in found if traits.is_random(plan, each)]


def _in_known_order(dataset: Any) -> Any:
    """The same under any seed, so that another seed shows which parts of a record are random.

    A live dataset was made before any seed was set, and its shuffles may have moved on.
    """
    rewrite = settings.rewrite_of(dataset)
    plan = settings.original_plan(dataset)
    for stage in _shuffles(plan):
        for position in _SEEDS:
            stage.node.input[position] = plan.constant(position)
    plan = settings.changed(plan, rewrite.settings)
    return settings.built(plan, rewrite.original, rewrite.settings)


def note_randomness() -> Callable[[], object]:
    seed = context.global_seed()
    return lambda: context.set_global_seed(seed)

"""Move a shuffle ahead of the maps, and put a cache where it freezes nothing."""

from collections.abc import Iterable
from dataclasses import dataclass

import tensorflow as tf

from . import traits
from .plan import Plan, Stage, retype

ADDED_CACHE = "added cache"
# These count elements, so a filter cannot cross them.
_COUNTING = ("take", "skip", "shard", "assert_cardinality")


def ahead_of_shuffle(shuffle: Stage) -> list[Stage]:
    """The maps and filters that could as well come after a shuffle, the earliest first."""
    found: list[Stage] = []
    stage, counted = shuffle.inputs[0], False
    while True:
        word = traits.kind(stage)
        if word == "map" or (word == "filter" and not counted):
            found.insert(0, stage)
        elif word not in traits.BLIND:
            return found
        counted |= word in _COUNTING
        stage = stage.inputs[0]


def shuffle_first(plan: Plan, shuffle: Stage) -> None:
    move_after(plan, ahead_of_shuffle(shuffle), shuffle)


def move_after(plan: Plan, stages: list[Stage], anchor: Stage) -> None:
    for stage in stages:
        plan.remove(stage)
    for stage in stages:
        plan.insert(stage, anchor)
        anchor = stage
    retype_all(plan.stages)


def retype_all(stages: Iterable[Stage]) -> None:
    """Make the stages that were crossed declare what now passes through them."""
    for stage in stages:
        if traits.kind(stage) in traits.BLIND:
            retype(stage)


@dataclass(frozen=True)
class CachePoint:
    after: Stage
    # The shuffles and repeats that have to move behind the cache.
    deferred: tuple[Stage, ...]

    @property
    def cached(self) -> list[Stage]:
        return [stage for stage in self.after.walk() if stage not in self.deferred]


def cache_points(plan: Plan) -> list[CachePoint]:
    """Where a cache would leave every epoch as it is, as far as the graph shows."""
    first, *trunk = _trunk(plan)
    if not all(_repeatable(plan, stage) for stage in first.walk()):
        return []
    points = [CachePoint(first, ())]
    deferred: list[Stage] = []
    for place, stage in enumerate(trunk):
        word, waiting = traits.kind(stage), {traits.kind(each) for each in deferred}
        if word in traits.BLIND:
            if deferred or word in ("shuffle", "repeat"):
                deferred.append(stage)
            continue
        if not _repeatable(plan, stage):
            break
        if not (word == "map" or (word == "filter" and waiting.isdisjoint(_COUNTING))):
            # The order of the files may be frozen if their records are shuffled afterwards.
            shuffled_later = any(traits.kind(each) == "shuffle" for each in trunk[place:])
            of_files = word in ("interleave", "flat_map") and shuffled_later
            if waiting - ({"shuffle", "options", "prefetch"} if of_files else set()):
                break
            deferred = []
        points.append(CachePoint(stage, tuple(deferred)))
    return points


def add_cache(plan: Plan, point: CachePoint) -> Stage:
    cache = plan.append(point.after, lambda dataset: dataset.cache())
    cache.key = cache.name = ADDED_CACHE
    move_after(plan, list(point.deferred), cache)
    return cache


def _trunk(plan: Plan) -> list[Stage]:
    """The stages that every record passes, from the last that joins several inputs."""
    stages = [plan.last]
    while len(stages[0].inputs) == 1:
        stages.insert(0, stages[0].inputs[0])
    return stages


def _repeatable(plan: Plan, stage: Stage) -> bool:
    """Whether a stage gives the same, and a finite number of, elements for the same input."""
    endless = traits.kind(stage) == "repeat" and plan.value(stage, 1) < 0
    if not stage.inputs and stage.dataset is not None:
        endless = stage.dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    return not (
        endless
        or "RepeatDataset" in traits.inner_ops(plan, stage)
        or traits.is_random(plan, stage)
        or traits.has_state(plan, stage)
    )

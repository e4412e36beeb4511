"""Turn a pipeline's tunables into changes worth trying, in doses that the evidence suggests."""

import math
import operator
from collections.abc import Iterable
from functools import reduce

from feedrate.agent.profile import Tunable, TunableKind
from feedrate.agent.settings import SettingValue
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.suspect import Change, Remedy

# Beyond these, a storage service or the memory gives out before the gain does.
MOST_WAITING_THREADS = 64
MOST_WAITING_PROCESSES = 32
# A stage with less of the cost is left as it is.
LEAST_STAGE_SHARE = 0.08
# Room for the swings in a stage's speed.
HEADROOM = 1.2


def change(evidence: Evidence, tunable: Tunable, value: SettingValue = None) -> Change:
    value = tunable.to if value is None else value
    return Change(
        {**tunable.also, tunable.setting: value},
        tunable.code.replace("{}", str(value)),
        tunable.where or evidence.profile.made_at,
        frozenset([tunable.kind]),
        tunable.rounds,
    )


def switches(evidence: Evidence, kind: TunableKind) -> tuple[Remedy, ...]:
    """A remedy for each tunable of this kind that is not yet set, the costliest stages' first."""
    tunables = [tunable for tunable in _bearing(evidence, kind) if tunable.now != tunable.to]
    return tuple(Remedy((change(evidence, tunable),)) for tunable in tunables)


def tuned_threads(evidence: Evidence) -> tuple[Remedy, ...]:
    """A framework's own choice of threads can beat any count, but it sees no CPU quota."""
    changes = [each.doses[0] for each in switches(evidence, "tuned-threads")]
    machine = evidence.machine
    has_quota = machine.usable_cores < (machine.affinity_cores or machine.visible_cores)
    return (Remedy((reduce(operator.add, changes),)),) if changes and not has_quota else ()


def counts(evidence: Evidence, kind: TunableKind, values: Iterable[int]) -> tuple[Remedy, ...]:
    """Set every tunable of this kind that bears on the cost to each of the values in turn."""
    tunables = _bearing(evidence, kind)
    doses = []
    for value in dict.fromkeys(values):
        changes = [change(evidence, tunable, value) for tunable in tunables if tunable.now != value]
        doses += [reduce(operator.add, changes)] if changes else []
    return (Remedy(tuple(doses)),) if doses else ()


def more_cores(evidence: Evidence, kind: TunableKind, now: int) -> tuple[Remedy, ...]:
    """Enough to keep up with the step, and then up to the usable cores."""
    cores = math.ceil(evidence.cores)
    first = min(max(_needed(evidence, now), now + 1, 2), cores)
    return _around(evidence, kind, now, first, cores) if first > now else ()


def more_in_flight(evidence: Evidence, now: int) -> tuple[Remedy, ...]:
    """Waiting uses no core, so there can be as many as keep the cores busy between them."""
    has_threads = bool(evidence.tunables("waiting-threads"))
    most = MOST_WAITING_THREADS if has_threads else MOST_WAITING_PROCESSES
    kind: TunableKind = "waiting-threads" if has_threads else "processes"
    if not evidence.tunables(kind):
        kind = "threads"
    filling = math.ceil(evidence.cores / max(evidence.total(evidence.cpu_share), 1e-3))
    first = max(min(_needed(evidence, now), filling, most // 4), 2 * now, 2)
    most = min(most, max(2 * filling, first))
    return _around(evidence, kind, now, first, most) if first <= most else ()


def _needed(evidence: Evidence, now: int) -> int:
    """How many at once would keep up with the step. Without one there is never enough."""
    step_seconds = evidence.result.step_seconds
    if not step_seconds:
        return MOST_WAITING_THREADS
    item_seconds = evidence.total_seconds * evidence.records_per_item * max(now, 1)
    return math.ceil(HEADROOM * item_seconds / step_seconds)


def _around(
    evidence: Evidence, kind: TunableKind, now: int, first: int, most: int
) -> tuple[Remedy, ...]:
    """Halves and doubles of the first count, down to the present one."""
    below = [
        first >> step for step in range(first.bit_length(), 0, -1) if first >> step > max(now, 1)
    ]
    found = counts(evidence, kind, [*below, *_doubling(first, most)])
    return tuple(
        Remedy(each.doses, min(len(below), len(each.doses) - 1), first / max(now, 1))
        for each in found
    )


def _doubling(first: int, most: int) -> list[int]:
    return [min(first << step, most) for step in range(math.ceil(math.log2(most / first)) + 1)]


def _bearing(evidence: Evidence, kind: TunableKind) -> list[Tunable]:
    shares = {stage.name: evidence.share(stage) for stage in evidence.profile.stages}

    def share(tunable: Tunable) -> float:
        known = [shares[name] for name in tunable.stages if name in shares]
        return sum(known) if known else 1.0

    tunables = evidence.tunables(kind)
    # These act on the stages around the ones that they name.
    if kind not in ("prefetch", "shuffle-first", "unordered"):
        tunables = [tunable for tunable in tunables if share(tunable) >= LEAST_STAGE_SHARE]
    return sorted(tunables, key=share, reverse=True)

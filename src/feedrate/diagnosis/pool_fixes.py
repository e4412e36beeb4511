"""For the causes that add threads, where one setting counts either threads or processes."""

from dataclasses import replace

from feedrate.diagnosis import fixes
from feedrate.diagnosis.evidence import Evidence
from feedrate.diagnosis.fixes import Change, Fix

# Keras's default, where a loader without workers states none.
_USUAL_QUEUE_ITEMS = 10


def or_as_processes(evidence: Evidence, threads: tuple[Fix, ...]) -> tuple[Fix, ...]:
    """Threads may spoil each other's records, or queue for the GIL, where processes would not."""
    shared = {each.setting for each in evidence.tunables("processes")}
    found = list(threads)
    for fix in (each for each in threads if "processes" not in each.changes[0].kinds):
        counts = [_count(change, shared) for change in fix.changes]
        counts = [each for each in counts if 0 < each <= fixes.MOST_WAITING_PROCESSES]
        for other in fixes.counts(evidence, "processes", counts):
            first = min(fix.first, len(other.changes) - 1)
            found.append(replace(fix, changes=other.changes, first=first))
    return tuple(found)


def with_room(evidence: Evidence, found: tuple[Fix, ...]) -> tuple[Fix, ...]:
    """Such workers share one queue, and no more of them are at work than it has room for."""
    threads, processes = evidence.tunables("waiting-threads"), evidence.tunables("processes")
    shared = {each.setting for each in threads} & {each.setting for each in processes}
    queue = next(iter(evidence.tunables("prefetch")), None)
    queue = queue and replace(queue, now=queue.now or _USUAL_QUEUE_ITEMS)

    def widened(change: Change) -> Change:
        count = _count(change, shared)
        if queue is None or count <= int(queue.now or 0):
            return change
        return change + fixes.change(evidence, queue, count)

    return tuple(replace(fix, changes=tuple(map(widened, fix.changes))) for fix in found)


def _count(change: Change, settings: set[str]) -> int:
    return max((int(change.settings.get(name) or 0) for name in settings), default=0)

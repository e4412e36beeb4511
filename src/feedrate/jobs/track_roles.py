"""What to call each watched loader, and which of them feed the training."""

import os
from collections import Counter

from feedrate.agent.timeline import ring
from feedrate.jobs.track import Track
from feedrate.jobs.track_result import FEW_ITEMS
from feedrate.timing.timeline import WAITED

# Lets the count of items decide between loops whose steps take no time.
LEAST_STEP_SECONDS = 1e-3


def main_track(tracks: list[Track]) -> Track | None:
    """The loader that feeds the most training. Among ranks, the one that waits most."""
    tracks = named(tracks)
    # A loop that makes a new iterator for each step has only passes.
    timed = [track for track in tracks if track.steps or track.passes >= FEW_ITEMS]
    outer = [track for track in timed if not _may_be_wrapped(track, timed)]
    best = max(outer, key=_weight, default=None)
    for track in tracks:
        if track.facts.unobserved and _may_outweigh(track, best):
            return track
    if best is None:
        return max(tracks, key=lambda track: track.items, default=None)
    return max(peers(best, timed), key=_mean_wait_seconds)


def named(tracks: list[Track]) -> list[Track]:
    """Those that `--loader` names, or else all."""
    return [track for track in tracks if track.facts.is_named] or tracks


def peers(track: Track, tracks: list[Track]) -> list[Track]:
    """The same loader in each process."""
    by_process: dict[int, list[Track]] = {}
    for other in tracks:
        if _identity(other) == _identity(track):
            by_process.setdefault(other.facts.pid, []).append(other)
    return [track if track in own else max(own, key=_weight) for own in by_process.values()]


def training(tracks: list[Track]) -> list[Track]:
    """Those that have been seen to feed training steps."""
    return [track for track in tracks if track.facts.trained_at and not track.facts.evaluating]


def evaluating(tracks: list[Track]) -> list[Track]:
    """Those of one thread that do not train. Not every trainer fetches under `no_grad`."""
    others = training(tracks) or [track for track in tracks if not track.facts.evaluating]
    return [track for track in tracks if track not in others]


def names(tracks: list[Track]) -> list[str]:
    """The kind and the line that made it, and as much more as it takes to tell them apart."""
    several = len({track.facts.pid for track in tracks}) > 1
    seen: Counter[str] = Counter()
    found = []
    for track in tracks:
        facts = track.facts
        name = " ".join([facts.kind, *map(_short, facts.lines[:1])])
        if caller := _caller_that_differs(track, tracks):
            path, _, number = caller.rpartition(":")
            is_near = facts.lines[0].startswith(f"{path}:")
            name += f" via :{number}" if is_near else f" via {_short(caller)}"
        if several:
            name += f" process {facts.pid}" if facts.rank is None else f" rank {facts.rank}"
        if seen[name] and facts.evaluating:
            name += " evaluating"
        seen[name] += 1
        found.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return found


def _identity(track: Track) -> tuple[object, ...]:
    return track.facts.kind, track.facts.lines, track.facts.evaluating


def _weight(track: Track) -> tuple[bool, bool, float]:
    facts, seconds = track.facts, max(track.stepped_seconds, track.latest(ring.STEPPED))
    return not facts.evaluating, bool(facts.trained_at), seconds + LEAST_STEP_SECONDS * track.items


def _may_be_wrapped(inner: Track, tracks: list[Track]) -> bool:
    """Whether a background thread read it while the main thread read a loader for training."""
    return inner.facts.background and any(
        max(outer.facts.began_at, inner.facts.began_at)
        < min(outer.latest(ring.AT), inner.latest(ring.AT))
        for outer in tracks
        if outer.facts.pid == inner.facts.pid
        and not (outer.facts.background or outer.facts.evaluating)
    )


def _may_outweigh(unobserved: Track, best: Track | None) -> bool:
    """A loader that could not be timed may be the main one, if it can have run for longer."""
    if best is None:
        return True
    if unobserved.facts.evaluating != best.facts.evaluating:
        return best.facts.evaluating
    began_at, timed_seconds = unobserved.facts.began_at, best.running_seconds
    explained_seconds = min(timed_seconds, max(best.latest(ring.AT) - began_at, 0.0))
    possible_seconds = unobserved.read_at - began_at - explained_seconds
    return best.facts.background or possible_seconds > timed_seconds


def _mean_wait_seconds(track: Track) -> float:
    if not track.steps:
        return track.latest(WAITED) / track.items
    return (track.running_seconds - track.stepped_seconds) / track.steps


def _caller_that_differs(track: Track, tracks: list[Track]) -> str | None:
    """Training and validation loaders often come from one function."""
    lines = track.facts.lines
    rivals = [other.facts.lines for other in tracks if other.facts.lines[:1] == lines[:1]]
    for depth, line in enumerate(lines):
        if any(other[depth : depth + 1] != (line,) for other in rivals):
            return line
    return None


def _short(where: str) -> str:
    relative = os.path.relpath(where) if os.path.isabs(where) else where
    return os.path.basename(where) if relative.startswith("..") else relative

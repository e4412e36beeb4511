"""The latest waits and steps of the watched loaders, and their stages, for a trace."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from feedrate.agent import spans
from feedrate.agent.profiler.profile_builder import to_profile
from feedrate.agent.profiler.state import CONSUMER
from feedrate.agent.spans import Activity, Counter, Span, joined
from feedrate.agent.timeline import ring
from feedrate.jobs import track_roles
from feedrate.jobs.follower import Follower
from feedrate.jobs.track import Track, are_restarts
from feedrate.timing.timeline import EPOCHS, ITEMS, SECONDS, WAIT

_WINDOWS = "Stages and queue depths are shown only in the windows in which they were sampled."


def activity_of(follower: Follower) -> Activity:
    tracks, activity = follower.tracks, Activity()
    main = track_roles.main_track(tracks)
    trained = track_roles.peers(main, tracks) if main else []
    processes: dict[int, str] = {}
    insides: list[Activity] = []
    for track, name in zip(tracks, track_roles.names(tracks), strict=True):
        rank = track.facts.rank
        label = f"process {track.facts.pid}" if rank is None else f"rank {rank}"
        process = processes.setdefault(track.facts.pid, label)
        activity.spans.extend(_spans(track, process, name, track in trained))
        insides.extend(_insides(track, process))
        if len(track.recent) < track.items:
            shown = f"{len(track.recent):,} of its {track.items:,} items"
            activity.notes.append(f"{name} shows the latest {shown}.")
    for pid, process in processes.items():
        memory = follower.meters.usage(pid).memory_bytes
        activity.counters.append(Counter("memory_bytes", process, memory.at, memory.values))
    if insides:
        activity.notes.append(_WINDOWS)
    return joined([activity, *insides])


def _insides(track: Track, process: str) -> Iterator[Activity]:
    """What the profiler saw during the items that are shown."""
    if not len(track.recent):
        return
    seen, first = track.facts.stages or {}, track.recent[0]
    since = first[ring.AT] - first[WAIT] - first[ring.OPENING]

    def place(name: str) -> str:
        return process if name == CONSUMER else f"{process}: {name}"

    for part in (seen, *seen.get("ops", ())):
        if "profiler" in part and (found := to_profile(part["profiler"], "").activity):
            shown = [each for each in found.spans if each.start_seconds >= since]
            counters = [_since(each, since) for each in found.counters]
            yield Activity(
                [each._replace(process=place(each.process)) for each in shown],
                [replace(each, process=place(each.process)) for each in counters],
                notes=found.notes,
            )


def _since(counter: Counter, since: float) -> Counter:
    first = bisect_left(counter.seconds, since)
    return replace(counter, seconds=counter.seconds[first:], values=counter.values[first:])


def _spans(track: Track, process: str, thread: str, is_main: bool) -> Iterator[Span]:
    """Only the main loader's have the categories from which a reader takes the stall share."""

    def span(name: str, category: str, start: float, seconds: float) -> Span:
        return Span(name, category if is_main else "other-loader", process, thread, start, seconds)

    before = None
    for row, is_restart in zip(track.recent.tolist(), are_restarts(track.recent), strict=True):
        at, wait = row[ring.AT], row[WAIT] + row[ring.OPENING]
        if row[ring.STEP] >= 0:
            if before:
                yield span("step", spans.STEP, before[ring.AT], row[ring.STEP])
            yield span("wait", spans.WAIT, at - wait, wait)
        else:
            if before and row[EPOCHS] > before[EPOCHS] and row[ITEMS] == before[ITEMS] + 1:
                last_step = max(row[SECONDS] - before[SECONDS] - wait, 0.0)
                yield span("step", spans.STEP, before[ring.AT], last_step)
            category = spans.WAIT if is_restart else spans.START_UP
            yield span("first item of an epoch", category, at - wait, wait)
        before = row

"""The latest waits and steps of the watched loaders, for a trace."""

from collections.abc import Iterator

from feedrate.experiments import track_roles
from feedrate.experiments.following import Follower
from feedrate.experiments.track import Track
from feedrate.model import spans
from feedrate.model.spans import Activity, Counter, Span
from feedrate.probe.watching import ring


def activity_of(follower: Follower) -> Activity:
    tracks, activity = follower.tracks, Activity()
    main = track_roles.main_track(tracks)
    trained = track_roles.peers(main, tracks) if main else []
    processes: dict[int, str] = {}
    for track, name in zip(tracks, track_roles.names(tracks), strict=True):
        rank = track.facts.rank
        label = f"process {track.facts.pid}" if rank is None else f"rank {rank}"
        process = processes.setdefault(track.facts.pid, label)
        activity.spans.extend(_spans(track, process, name, track in trained))
        if len(track.recent) < track.items:
            shown = f"{len(track.recent):,} of its {track.items:,} items"
            activity.notes.append(f"{name} shows the latest {shown}.")
    for pid, process in processes.items():
        memory = follower.meters.usage(pid).memory_bytes
        activity.counters.append(Counter("memory_bytes", process, memory.at, memory.values))
    return activity


def _spans(track: Track, process: str, thread: str, is_main: bool) -> Iterator[Span]:
    """Only the main loader's have the categories from which a reader takes the stall share."""

    def span(name: str, category: str, start: float, seconds: float) -> Span:
        return Span(name, category if is_main else "other-loader", process, thread, start, seconds)

    arrived = None
    for at, wait, step in track.recent[:, [ring.AT, ring.WAIT, ring.STEP]].tolist():
        if step < 0:
            yield span("first item of an epoch", spans.START_UP, at - wait, wait)
        else:
            if arrived is not None:
                yield span("step", spans.STEP, arrived, step)
            yield span("wait", spans.WAIT, at - wait, wait)
        arrived = at

"""Where a job's wall clock went: start-up, steps, the waits for each loader, and the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from feedrate.agent.timeline import ring
from feedrate.jobs import start_up, track_roles
from feedrate.jobs.track import Track
from feedrate.jobs.track_result import FEWEST_STEPS, upper_bound_of
from feedrate.model.diagnosis import INPUT_BOUND_SHARE, RankShare, TimeKind, TimePart
from feedrate.timing.timeline import ITEMS, RECORDS, SECONDS, WAITED, Floats

# Loaders feed the same steps if one comes between so many of the other's latest items. That covers
# a critic that takes five batches for each of its generator's.
LATEST_ITEMS = 64
TOGETHER_SHARE = 1 / 8

# Steps may only be queueing work if the usual one takes less than this share of their mean, and
# the long ones come at a fixed interval of at least so many. Two batches for a step give two.
QUEUEING_SHARE = 0.1
QUEUEING_ITEMS = 3


@dataclass(frozen=True, kw_only=True)
class JobTime:
    """Of the process that loses the most: among ranks, the one that holds the others up."""

    parts: list[TimePart]
    # Of the time after start-up: what is lost to all loaders, with their restarts.
    stall_share: float
    # The loader that loses the most time, or the training one if the job loses little.
    main: Track
    # Those that feed the same steps as `main`, with it, in the order in which a step fetches them.
    together: list[Track]
    # Those whose use so far was only start-up.
    startup: list[Track]
    ranks: list[RankShare] | None
    # Why the model may have been at work during the waits.
    upper_bound: str | None
    # True once a step has built an autograd graph, or Keras's `fit` has fetched. False while every
    # loop is known to evaluate. Otherwise nothing shows it, as under JAX.
    has_trained: bool | None
    # The part of `stall_share` that is lost to `main`, and to others that its lines have made.
    main_share: float


def account(tracks: list[Track], began: float | None = None) -> JobTime | None:
    """None if training was not timed, or has had too few steps.

    `began` is the command's start on `time.perf_counter`, and by default the first loader's.
    """
    training = track_roles.main_track(tracks)
    if training is None or training.facts.unobserved:
        return None
    names = dict(zip(tracks, track_roles.names(tracks), strict=True))
    found = {
        peer: each
        for peer in track_roles.peers(training, tracks)
        if (each := _of_process(peer, names, began))
    }
    if not found:
        return None
    # A rank that was started again is known by its latest process.
    by_rank = {
        rank: RankShare(rank=rank, stall_share=job.stall_share, rate=rate)
        for peer, (job, rate) in found.items()
        if (rank := peer.facts.rank) is not None
    }
    slowest = max((job for job, _ in found.values()), key=lambda job: job.stall_share)
    ranks = [by_rank[rank] for rank in sorted(by_rank)]
    return replace(slowest, ranks=ranks if len(ranks) > 1 else None)


def _of_process(
    training: Track, names: dict[Track, str], began: float | None
) -> tuple[JobTime, float | None] | None:
    """With the training loader's records per second."""
    own = [each for each in names if each.facts.pid == training.facts.pid and each.items]
    # Another thread's time passes beside this one's, and is in the waits of what wraps its loader.
    tracks = [each for each in own if _thread(each) == _thread(training)]
    first = start_up.first_training_pass(tracks)
    since = first and start_up.end_of_start_up(first)
    if not (first and since and training in tracks):
        return None
    until = _end(tracks)
    spans = {track: _between(track, since, until) for track in tracks}
    if until <= since or sum(span[ITEMS] for span in spans.values()) < FEWEST_STEPS - 1:
        return None
    if len(tracks) == 1:  # as with `feedrate.watch`, where another wrapper's item may be in a step
        (span,) = spans.values()
        span[ring.STEPPED] = max(span[ring.STEPPED], span[SECONDS] - span[WAITED])
    evaluating = track_roles.evaluating(tracks)
    seconds = {
        (kind, track): max(value, 0.0)
        for track, span in spans.items()
        for kind, value in _kinds(track, span, since, track in evaluating)
    }
    other_seconds = until - since - sum(seconds.values())
    # An iterator that was made during start-up is billed with its first item, which may be later.
    early_seconds = max(-other_seconds, 0.0)
    aside_seconds = sum(float(span[ring.ASIDE]) for span in spans.values())
    other_seconds = max(other_seconds - aside_seconds, 0.0)
    whole = sum(seconds.values()) + other_seconds
    lost = {
        track: (seconds["waits", track] + seconds["restarts", track]) / whole for track in tracks
    }
    stall_share = sum(lost.values())
    costliest = max(track_roles.named(tracks), key=lost.__getitem__)
    main = costliest if stall_share > INPUT_BOUND_SHARE else training
    began = min(each.facts.began_at for each in own) if began is None else began
    parts = [
        TimePart(kind="start-up", seconds=since - began - early_seconds),
        *(
            TimePart(kind=kind, seconds=value, loader=names[track])
            for (kind, track), value in seconds.items()
            if value
        ),
        TimePart(kind="other", seconds=other_seconds),
    ]
    used = [each for each in tracks if spans[each][ITEMS]]
    alike = [each for each in used if (each in evaluating) == (main in evaluating)]
    together = [main, *(each for each in alike if each is not main and _alternate(main, each))]
    has_trained = any(each.facts.trained_at for each in tracks if each not in evaluating)
    job = JobTime(
        parts=parts,
        stall_share=stall_share,
        main=main,
        together=sorted(together, key=lambda each: _first_arrival(each, first.began_at)),
        startup=[each for each in own if each.latest(ring.AT) < first.began_at],
        ranks=None,
        upper_bound=_upper_bound(training, used),
        has_trained=has_trained or (False if len(evaluating) == len(tracks) else None),
        main_share=sum(lost[each] for each in tracks if each.facts.lines == main.facts.lines),
    )
    trained_seconds = min(_last_used_at(training), until) - since - aside_seconds
    records = float(spans[training][RECORDS])
    return job, records / trained_seconds if records and trained_seconds > 0 else None


def _thread(track: Track) -> tuple[bool, int | None]:
    return track.facts.background, track.facts.thread


def _end(tracks: list[Track]) -> float:
    """A limit, or the script's end. While it runs, and if it was killed, its latest item."""
    if limits := [each.cut_at for each in tracks if each.cut_at]:
        return min(limits)
    last = max(tracks, key=_last_used_at)
    return max(last.facts.ended_at or 0.0, _last_used_at(last))


def _last_used_at(track: Track) -> float:
    return float(track.points[-1, ring.AT])


def _between(track: Track, since: float, until: float) -> Floats:
    """What its running totals gained."""
    points = np.vstack([np.zeros(ring.COLUMNS), track.points])
    before, last = (points[points[:, ring.AT] <= moment][-1] for moment in (since, until))
    span: Floats = last - before
    # A step is written with the row that follows it, though another loader's item has ended it.
    ended = next(iter(points[points[:, ring.AT] >= since]), last)
    span[ring.STEPPED] = last[ring.STEPPED] - ended[ring.STEPPED]
    return span


def _kinds(
    track: Track, span: Floats, since: float, is_evaluating: bool
) -> Iterator[tuple[TimeKind, float]]:
    """A wait during which the device was seen to work is step time."""
    totals = span.tolist()
    restarts = max(totals[ring.OPENED] - totals[ring.OPENED_OVERLAP], 0.0)
    waits = max(totals[WAITED] - totals[ring.OPENED] - totals[ring.OVERLAP], 0.0)
    stepped = totals[ring.STEPPED] + totals[WAITED] - waits - restarts
    passes = [each for each in start_up.passes_of(track) if each.began_at > since]
    evaluated = sum(each.own_seconds for each in passes if each.is_evaluation)
    evaluated = stepped if is_evaluating else min(evaluated, stepped)
    yield "steps", stepped - evaluated
    yield "evaluation", evaluated
    yield "waits", waits
    yield "restarts", restarts


def _first_arrival(track: Track, since: float) -> float:
    arrivals = track.points[:, ring.AT]
    return float(arrivals[arrivals >= since].min(initial=np.inf))


def _alternate(main: Track, other: Track) -> bool:
    """Whether the other's items come between those of one pass over the main loader."""
    rows = main.recent[-LATEST_ITEMS:]
    others_before = np.searchsorted(other.recent[:, ring.AT], rows[:, ring.AT])
    others_between = np.diff(others_before)[rows[1:, ring.STEP] >= 0]
    is_shared = (others_between > 0) & (others_between <= 1 / TOGETHER_SHARE)
    return bool(is_shared.any() and is_shared.mean() >= TOGETHER_SHARE)


def _upper_bound(training: Track, used: list[Track]) -> str | None:
    for track in used:
        if not track.facts.is_device_timed and (why := upper_bound_of(track.facts)):
            return why
    # A framework that is seen to train has told of its devices.
    if training.facts.trained_at or training.facts.device:
        return None
    if period := _queueing_period(training):
        return (
            f"most steps return at once and one in {period} is long, as when a device works on "
            "after the call for it has returned. If the loop only gathers several batches for one "
            "step, the share is exact"
        )
    return None


def _queueing_period(track: Track) -> int | None:
    """A loop that fetches several batches for one step looks the same, so this proves nothing."""
    rows = track.recent[track.recent[:, ring.STEP] >= 0][1:]
    steps = rows[:, ring.STEP]
    if not len(steps) or np.median(steps) >= QUEUEING_SHARE * steps.mean():
        return None
    gaps = np.diff(rows[steps > (QUEUEING_ITEMS - 1) * steps.mean(), ITEMS])
    if len(gaps) < 2:
        return None
    # Most, as an epoch's end or a hiccup breaks the pattern.
    period = np.median(gaps)
    return int(period) if period >= QUEUEING_ITEMS and np.mean(gaps == period) > 0.5 else None

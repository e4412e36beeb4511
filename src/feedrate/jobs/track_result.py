"""Reduce a watched loader to its result."""

import socket
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from feedrate.agent.timeline import ring
from feedrate.jobs.track import Track
from feedrate.model.result import Caveat, Result, Series, Trial, Waits
from feedrate.model.watching import WatchedLoop
from feedrate.runners.resources import Usage
from feedrate.timing.stats import observed
from feedrate.timing.stats.intervals import half_width_share
from feedrate.timing.timeline import AT, Floats
from feedrate.timing.trial_record import SHORTEST_COUNTED_SECONDS, thinned_series
from feedrate.timing.waits import distribution

# Two steps and two waits, after the first step.
FEWEST_MARKS = 3
FEW_ITEMS = 10
# A wait that has not ended is worth a warning from here on, if no other was as long.
STUCK_SECONDS = 2.0
# The accuracy that the stall share is held to.
NOTABLE_SHARE = 0.05
NOT_OBSERVED = "not observed: "


def result_of(track: Track, name: str, usage: Usage) -> Result:
    facts = track.facts
    known = Result(
        name=name,
        settings=facts.settings | ({} if facts.rank is None else {"rank": facts.rank}),
        status="skipped",
        records_rule=facts.records_rule,
        epoch_records=facts.epoch_records,
        first_item_seconds=facts.first_item_seconds,
        peak_memory_bytes=usage.peak_memory_bytes,
        warnings=list(_unfinished_wait(track)),
        loop=_loop(track),
    )
    marks = observed.steady_marks(track.marks) if len(track.marks) >= FEWEST_MARKS else None
    if marks is None or not (marks[-1] - marks[0])[[ring.SECONDS, ring.RECORDS]].all():
        return replace(known, reason=NOT_OBSERVED + _why_not(track))
    span = (marks[-1] - marks[0]).tolist()
    trial = _trial(track, marks, usage)
    assert trial.stall_share is not None
    result = replace(
        known,
        status="ok",
        rate=observed.rate_over(marks),
        items_per_second=span[ring.ITEMS] / span[ring.SECONDS],
        step_seconds=(span[ring.SECONDS] - span[ring.WAITED]) / span[ring.ITEMS],
        stall_share=trial.stall_share,
        utilisation=1 - trial.stall_share,
        warmup_seconds=trial.warmup_seconds,
        epoch_restart_seconds=trial.epoch_restart_seconds,
        wait_seconds=_waits(track, marks),
        busy_cores=trial.busy_cores,
        trials=[trial],
    )
    result.warnings.extend(_caveats(track, result, span[ring.ITEMS]))
    result.unmeasured.update(_unmeasured(result))
    return result


def _loop(track: Track) -> WatchedLoop:
    facts, seconds = track.facts, track.total(ring.SECONDS)
    restart_share = None
    if (restarts := track.total(ring.RESTARTS)) and seconds:
        steps, restart_seconds = track.total(ring.ITEMS), track.total(ring.RESTART_SECONDS)
        extra_seconds = max(restart_seconds - restarts * track.total(ring.WAITED) / steps, 0.0)
        restart_share = extra_seconds / (extra_seconds + seconds * (1 + restarts / steps))
    upper_bound = None
    if facts.background:
        upper_bound = "a background thread fetches the items, while the step may go on"
    elif facts.device:
        upper_bound = f"{facts.device} works on a step after the call for it has returned"
    return WatchedLoop(
        kind=facts.kind,
        where=next(iter(facts.lines), None),
        pid=facts.pid,
        rank=facts.rank,
        evaluating=facts.evaluating,
        items=track.items,
        epochs=int(track.total(ring.EPOCHS)) + bool(track.items),
        restart_share=restart_share,
        upper_bound=upper_bound,
    )


def _why_not(track: Track) -> str:
    if track.facts.unobserved:
        return f"{track.facts.unobserved}."
    if not len(track.marks) and (restarts := track.total(ring.RESTARTS)) >= FEW_ITEMS:
        each_ms = 1000 * track.total(ring.RESTART_SECONDS) / restarts
        return (
            f"each of its {track.items:,} items came from a new iterator, as in "
            f"next(iter(loader)), and took {each_ms:,.1f} ms. Keep one iterator across the steps."
        )
    items = f"{track.items:,} item{'s' * (track.items != 1)}"
    return f"it gave {items}, and too few of them in a row for a steady state."


def _trial(track: Track, marks: Floats, usage: Usage) -> Trial:
    span, began_at = (marks[-1] - marks[0]).tolist(), track.facts.began_at
    restarts = track.total(ring.RESTARTS)
    every = np.concatenate([track.marks, track.recent[-1:]])
    series = {"records": thinned_series(every[:, ring.AT] - began_at, every[:, ring.ALL_RECORDS])}
    if usage.memory_bytes.at:
        series["memory_bytes"] = _since(usage.memory_bytes.at, usage.memory_bytes.values, began_at)
    rate = observed.rate_over(marks)
    return Trial(
        node=socket.gethostname(),
        rate=rate.value,
        items=track.items,
        records=int(track.total(ring.ALL_RECORDS)),
        seconds=track.total(ring.AT) - began_at,
        window_start_seconds=float(marks[0, ring.AT]) - began_at,
        window_end_seconds=float(marks[-1, ring.AT]) - began_at,
        window_records=int(span[ring.RECORDS]),
        window_basis="items",
        edge_share=min(half_width_share(rate), 1.0),
        setup_seconds=None,
        first_item_seconds=track.facts.first_item_seconds or float(track.recent[0, ring.WAIT]),
        warmup_seconds=float(marks[0, ring.SECONDS]),
        epoch_restart_seconds=track.total(ring.RESTART_SECONDS) / restarts if restarts else None,
        stall_share=min(span[ring.WAITED] / span[ring.SECONDS], 1.0),
        busy_cores=_busy_cores(usage, marks),
        peak_memory_bytes=usage.peak_memory_bytes,
        series=series,
    )


def _since(at: list[float], values: list[float], began_at: float) -> Series:
    return thinned_series(np.array(at) - began_at, values)


def _busy_cores(usage: Usage, marks: Floats) -> float | None:
    at, values = np.array(usage.cpu_seconds.at), np.array(usage.cpu_seconds.values)
    inside = (at >= marks[0, ring.AT]) & (at <= marks[-1, ring.AT])
    if not inside.any() or np.ptp(at[inside]) < SHORTEST_COUNTED_SECONDS:
        return None
    return float(np.ptp(values[inside]) / np.ptp(at[inside]))


def _waits(track: Track, marks: Floats) -> Waits:
    later = track.waits[track.waits[:, AT] > marks[0, ring.SECONDS]]
    waits = later if len(later) else track.waits
    return distribution(waits, float(marks[1:, ring.WAIT].max()))


def _unfinished_wait(track: Track) -> Iterator[Caveat]:
    if track.waiting_seconds > max(STUCK_SECONDS, track.marks[:, ring.WAIT].max(initial=0.0)):
        yield Caveat(
            "still-waiting",
            f"The script had been waiting {track.waiting_seconds:,.0f} s for an item, which no "
            "figure counts. The loader may be stuck.",
        )


def _caveats(track: Track, result: Result, steady_items: float) -> Iterator[Caveat]:
    assert result.loop is not None
    assert result.stall_share is not None
    if result.loop.upper_bound:
        yield Caveat(
            "upper-bound",
            f"The wait is an upper bound on the time lost: {result.loop.upper_bound}.",
        )
    if steady_items < FEW_ITEMS:
        yield Caveat("few-items", "Too few items came to tell a warm-up from the rest.")
    whole = track.marks[-1] - track.marks[0]
    whole_share = whole[ring.WAITED] / whole[ring.SECONDS]
    if whole_share > result.stall_share + NOTABLE_SHARE:
        yield Caveat(
            "large-warm-up",
            f"The first {result.warmup_seconds:.3g} s were cut as warm-up. With them, the steps "
            f"waited {whole_share:.0%} of the time.",
        )


def _unmeasured(result: Result) -> dict[str, str]:
    only_measure = "`feedrate measure` gives it"
    reasons = {
        "bytes_per_second": only_measure,
        "disk_bytes_per_second": only_measure,
        "cache": only_measure,
        "setup_seconds": "the script's own set-up cannot be told from the loader's",
        "epoch_restart_seconds": "no second epoch began",
        "epoch_records": "no epoch ended",
        "busy_cores": "the loop was too short",
        "peak_memory_bytes": "the process ended too soon, or the system gives no PSS",
    }
    return {name: why for name, why in reasons.items() if getattr(result, name) is None}

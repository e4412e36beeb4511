"""What a reader must know before trusting a result: warnings, and reasons for null figures."""

import math
from collections.abc import Iterator
from statistics import fmean, median, stdev
from typing import TypeAlias

from feedrate.agent.timeline.marks import Length
from feedrate.model.result import Caveat, Estimate, Result
from feedrate.timing.goal import Goal
from feedrate.timing.intervals import differs_from_zero, half_width_share
from feedrate.timing.pauses import Pauses
from feedrate.timing.recording import SHORTEST_COUNTED_SECONDS, Recording
from feedrate.timing.steady_state import DRIFT_LIMIT, Sustained
from feedrate.timing.timeline import EPOCHS, ITEMS, SECONDS

Pairs: TypeAlias = list[tuple[Recording, Sustained]]

FIRST_EPOCH_ONLY = "first-epoch-only"
FEW_ITEMS = "few-items"
NOT_STEADY = "not-steady"
ONE_TRIAL = "one-trial"
RARE_STALLS = "rare-stalls"
RESTART_NOT_COUNTED = "restart-not-counted"
SHORT_TRIALS = "short-trials"
WIDE_INTERVAL = "wide-interval"
# These speak only of how well the rate is known.
OF_THE_INTERVAL = (ONE_TRIAL, WIDE_INTERVAL)
# Twice the half-width at which a measurement stops.
WIDE_SHARE = 0.05
# The timing loop costs about 0.1 microseconds an item, which is a tenth of this.
NEAR_LOOP_SECONDS = 1e-6
# Buffers commonly hold this much.
SHORT_TRIAL_SECONDS = 0.1
# In less time than this, one hiccup of the machine is enough to look like a trend.
BRIEF_TRIAL_SECONDS = 1.0
# Less than this does not show beside an interval of 2.5%.
NOTABLE_SHARE = 0.01


def find(pairs: Pairs, rate: Estimate, goal: Goal, telling: int) -> list[Caveat]:
    """The first `telling` of the trials were long enough to show the pipeline's pattern."""
    first, trials, length = pairs[0][0], len(pairs), goal.length
    # With no other trial to agree on a trend, it has to be more than they differ by anyway.
    noise = stdev(math.log(found.rate) for _, found in pairs) if telling < trials else 0.0
    pauses = first.pauses if first.pauses and first.pauses.matter else None
    return [
        *([of_pauses(first, pauses)] if pauses else _steadiness(pairs[:telling], length, noise)),
        *(() if pauses and trials > 1 else _precision(trials, rate)),
        *_fixed_length(pairs, length),
        *_untested_warmup(*pairs[0], goal),
        *_epochs(*pairs[0], goal),
        *_items(*pairs[0]),
    ]


def in_process(why: str, remedy: str = "") -> Caveat:
    """For trials that had no processes of their own. `why` is a sentence without its full stop."""
    message = (
        f"{why}, so the trials shared one process. They are less independent than the interval "
        f"assumes, CPU and memory are the whole process's, and a hang cannot be ended. {remedy}"
    )
    return Caveat("in-process", message.rstrip())


def of_pauses(recording: Recording, pauses: Pauses) -> Caveat:
    timeline = recording.timeline
    after_seconds = pauses.before[SECONDS] - timeline.first_item_seconds
    times = "once" if pauses.count == 1 else f"{pauses.count} times"
    return Caveat(
        RARE_STALLS,
        f"It paused for {pauses.mean_seconds:.2g} s after {after_seconds:.3g} s, {times} in "
        f"{timeline.timed_seconds:.3g} s. The rate counts that, and its interval allows for how "
        "often such a pause may come. A longer --budget narrows it.",
    )


def unmeasured(result: Result, first: Recording, length: Length | None) -> dict[str, str]:
    unsized = first.timeline.latest.unsized if first.timeline.latest else None
    if first.ready.layout.endless:
        no_restart = "the source never ends"
    elif not first.restarts:
        no_restart = "the source cannot be started again"
    elif length:
        no_restart = "no trial began a second epoch"
    else:
        no_restart = "none could be timed" if first.epoch_records else "no epoch was seen to end"
    too_brief = f"it needs Linux, and {SHORTEST_COUNTED_SECONDS:g} s of steady running"
    reasons = {
        "bytes_per_second": f"items hold {unsized}, of unknown size" if unsized else "empty items",
        "stall_share": "no --step-time was given",
        "utilisation": "no --step-time was given",
        "epoch_restart_seconds": no_restart,
        "wait_seconds": "every item was the first of its epoch",
        "busy_cores": f"it needs {SHORTEST_COUNTED_SECONDS:g} s of steady running",
        "peak_memory_bytes": "it needs the processes' PSS, which only Linux gives",
        "page_faults_per_item": too_brief,
        "disk_bytes_per_second": too_brief,
        "epoch_records": "no trial reached the end of an epoch",
    }
    return {name: why for name, why in reasons.items() if getattr(result, name) is None}


def _steadiness(pairs: Pairs, length: Length | None, noise: float) -> Iterator[Caveat]:
    windows = [found.window for _, found in pairs]
    remedy = "longer trials" if length else "a longer --budget"

    def most(doubt: str) -> bool:
        return sum(window.doubt == doubt for window in windows) > len(windows) / 2

    # The machine's noise pulls trials both ways; the pipeline's own trend pulls them all one way.
    drifts = [window.drift for window in windows]
    agreed = min(drifts) > 2 * noise or max(drifts) < -2 * noise
    drifting = len(drifts) > 2 and abs(fmean(drifts)) > 2 * DRIFT_LIMIT
    timed_seconds = median(recording.timeline.timed_seconds for recording, _ in pairs)
    is_brief = length is not None and timed_seconds < BRIEF_TRIAL_SECONDS
    trending = most("trend") and agreed and not is_brief
    if trending or (drifting and differs_from_zero(drifts, 0.002)):
        change = math.expm1(fmean(drifts))
        cause = (
            "A warm-up or a cache is still at work"
            if change > 0
            else "A buffer is draining, or the work grows"
        )
        yield Caveat(
            NOT_STEADY,
            f"The rate never settled: it changed by {change:+.0%} between a trial's last two "
            f"quarters. {cause}. The figure is that of the second half; try {remedy}.",
        )
    elif most("stalls"):
        stall_seconds = median(window.edge_share * window.seconds for window in windows)
        yield Caveat(
            RARE_STALLS,
            f"Delays of about {stall_seconds:.2g} s came too rarely or irregularly for their "
            f"share to be pinned down. Try {remedy}.",
        )
    elif most("few-items"):
        yield Caveat(
            FEW_ITEMS, f"Too few items came to tell a warm-up from the rest. Try {remedy}."
        )


def _precision(trials: int, rate: Estimate) -> Iterator[Caveat]:
    if trials == 1:
        yield Caveat(
            ONE_TRIAL,
            "Only one trial could be run, so there is no interval. Give it a longer --budget.",
        )
    elif half_width_share(rate) > WIDE_SHARE:
        yield Caveat(
            WIDE_INTERVAL,
            f"The interval is still wider than {WIDE_SHARE:.0%} each way after {trials} "
            "trials. The machine is busy or the pipeline uneven; a longer --budget narrows it.",
        )


def _fixed_length(pairs: Pairs, length: Length | None) -> Iterator[Caveat]:
    if length is None:
        return
    timeline = pairs[0][0].timeline
    if pairs[0][0].cut_short:
        yield Caveat(
            "cut-short",
            f"The budget ended the trial after {timeline.items:,} items, before the length "
            "asked for. Give it a longer --budget.",
        )
    elif timeline.epochs < (length.epochs or 0) or timeline.items < (length.items or 0):
        yield Caveat(
            "cut-short",
            f"The source ended after {timeline.items:,} items, before the length asked for, and "
            "cannot be started again. Name a function that builds it.",
        )
    elif timeline.timed_seconds < max(SHORT_TRIAL_SECONDS, timeline.first_item_seconds):
        yield Caveat(
            SHORT_TRIALS,
            f"A trial ran for only {timeline.timed_seconds:.2g} s after its first item, so it may "
            "have timed a full buffer. Leave out --steps and --epochs, or raise them.",
        )


def _untested_warmup(first: Recording, found: Sustained, goal: Goal) -> Iterator[Caveat]:
    if may_recur(first, found, goal.length):
        remedy = _other_remedy(first, goal) or (
            "If they recur in every epoch they belong in it, and --epochs 2 counts them."
        )
        yield Caveat(
            "large-warm-up",
            f"A trial's first {found.window.warm[ITEMS]:,.0f} of {first.timeline.items:,} items "
            f"were cut as warm-up; with them, the rate is {first.whole_rate:,.1f} records/s. "
            f"{remedy}",
        )


def _epochs(first: Recording, found: Sustained, goal: Goal) -> Iterator[Caveat]:
    if first.filling_cache:
        yield Caveat(
            FIRST_EPOCH_ONLY,
            "The pipeline has a cache, and no trial was seen to outlast its filling. Later "
            "epochs may be faster; to see them, give a --budget of at least four epochs.",
        )
    if uncounted_restart_share(first, found):
        why = "no epoch was seen to end" if first.restart_waits_seconds else "none was timed"
        if first.timeline.epochs >= 2:  # as on a cluster, where another rank may end far sooner
            why = "none fell in the measured stretch"
        unless = "" if first.epoch_records else "Unless the source is endless, "
        allowed = " The interval allows for them." if first.is_long else ""
        remedy = _other_remedy(first, goal) or (
            f"{unless}--epochs 2, with a --budget to match, counts them."
        )
        yield Caveat(
            RESTART_NOT_COUNTED,
            f"The rate leaves out epoch restarts, because {why}.{allowed} {remedy}",
        )


def _other_remedy(first: Recording, goal: Goal) -> str | None:
    """What to advise where `--epochs 2` cannot be given, or has been."""
    if not goal.has_epochs_option:
        return "A longer --budget may help."
    if not goal.length or (goal.length.epochs or 0) < 2:
        return None
    return "A longer --budget may help." if first.cut_short else "More --epochs may help."


def uncounted_restart_share(first: Recording, found: Sustained) -> float:
    """The most of an epoch that a restart can cost, if it is notable and not in the rate."""
    timeline, window = first.timeline, found.window
    # A rank's window may run across epochs without ending on them.
    holds_restarts = window.basis == "epochs" or window.span(EPOCHS) >= 1
    if holds_restarts or found.restart_share is not None or not first.restarts:
        return 0.0
    timed = first.restart_waits_seconds
    # Without a timed restart the first item's wait is the best guess. An epoch is at least as
    # long as the trial was.
    cost_seconds = (timed[0] if timed else timeline.first_item_seconds) - 1.5 * window.cycle_seconds
    if cost_seconds <= NOTABLE_SHARE * timeline.seconds:
        return 0.0
    records = first.epoch_records or timeline.records
    return cost_seconds / (cost_seconds + records / window.rate)


def may_recur(first: Recording, found: Sustained, length: Length | None) -> bool:
    """Of a large warm-up. A pilot trial runs on to see whether it does; other trials cannot."""
    could_not_go_on = length is not None or first.exhausted or first.cut_short
    return could_not_go_on and found.window.basis != "epochs" and first.warmup_matters(found.window)


def _items(first: Recording, found: Sustained) -> Iterator[Caveat]:
    window, latest = found.window, first.timeline.latest
    if latest and latest.lazy_type:
        yield Caveat(
            "lazy-items",
            f"Items hold a {latest.lazy_type}, which does its work only when it is used, so that "
            "work is not in the rate. Yield the finished values.",
        )
    if window.items_per_second * NEAR_LOOP_SECONDS > 1:
        yield Caveat(
            "near-loop-cost",
            "Items take under a microsecond, so the timing loop's own cost lowers the rate "
            "noticeably. The source is at least this fast.",
        )
    step_seconds = window.step_seconds
    if first.step_seconds and step_seconds > (1 + WIDE_SHARE) * first.step_seconds:
        yield Caveat(
            "step-overrun",
            f"The emulated step took {step_seconds * 1e3:.3g} ms instead of "
            f"{first.step_seconds * 1e3:.3g} ms: it woke late, for want of a core or of the GIL. "
            "The waiting share is that of the longer step.",
        )

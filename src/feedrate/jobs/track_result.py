"""A watched loader's result: the reducer's figures, and what only a watched loop has to add."""

import os
import re
import shlex
import socket
from collections.abc import Iterator
from dataclasses import replace

from feedrate.agent.loaders.loader import Layout
from feedrate.agent.messages import Ready
from feedrate.jobs.start_up import first_training_pass
from feedrate.jobs.track import Facts, Track
from feedrate.jobs.track_passes import training_part
from feedrate.model.result import IN_BACKGROUND, Caveat, Result, Unobserved, WatchedLoop
from feedrate.runners.resources import Usage
from feedrate.timing import reducer
from feedrate.timing.single_run import SingleRun
from feedrate.timing.steady_state import Sustained
from feedrate.timing.timeline import EPOCHS, ITEMS, POINT_COLUMNS, SECONDS, WAIT, WAITED

# Two steps and two waits, after the first step.
FEWEST_STEPS = 3
FEW_ITEMS = 10
# A wait that has not ended is worth a warning from here on, if no other was as long.
STUCK_SECONDS = 2.0
# The accuracy that the stall share is held to.
NOTABLE_SHARE = 0.05


def result_of(track: Track, name: str, usage: Usage) -> Result:
    facts = track.facts
    settings = facts.settings | ({} if facts.rank is None else {"rank": facts.rank})
    first = first_training_pass([track])
    training = training_part(track, first.began_at if first else 0.0)
    run = _recording(training, usage) if track.steps >= FEWEST_STEPS else None
    found = run and run.sustained()
    if run and found:
        result = _of_the_loader_alone(
            reducer.result_of(name, settings, [(run, found)], run.rate(found))
        )
        epochs = int(run.timeline.marks[-1, EPOCHS]) + 1
        loop = replace(_loop(track), epochs=epochs, restart_share=run.restart_share(found))
        warnings = list(_caveats(run, found, loop))
    else:
        unobserved, why = _why_not(track)
        result = Result(
            name=name,
            settings=settings,
            status="skipped",
            reason=f"not observed: {why}",
            peak_memory_bytes=usage.peak_memory_bytes,
        )
        loop, warnings = replace(_loop(track), unobserved=unobserved), []
    # The hook saw the first item, whose row may have been overwritten.
    first_item_seconds = facts.first_item_seconds or result.first_item_seconds
    # Its count is of the latest pass that ended, which may have been a look.
    counted_records = facts.epoch_records if training is track or not found else None
    result = replace(
        result,
        records_rule=facts.records_rule,
        epoch_records=counted_records or result.epoch_records,
        first_item_seconds=first_item_seconds,
        loop=loop,
        warnings=[*_unfinished_wait(track), *untimed_wrapper(facts), *warnings],
        trials=[
            replace(each, first_item_seconds=first_item_seconds or 0.0) for each in result.trials
        ],
    )
    return replace(result, unmeasured=_unmeasured(result)) if found else result


def _recording(track: Track, usage: Usage) -> SingleRun | None:
    items = track.timeline.marks[:, ITEMS]
    if track.first_step is None or (items >= track.first_step[ITEMS]).sum() < FEWEST_STEPS:
        return None
    ready = Ready(
        kind=track.facts.kind,
        layout=Layout(),
        restartable=True,
        setup_seconds=0.0,
        node=socket.gethostname(),
    )
    first_step = track.first_step[:POINT_COLUMNS]
    return SingleRun(
        ready, 0.0, track.timeline, usage, first_step=first_step, left_out=track.left_out
    )


def _of_the_loader_alone(result: Result) -> Result:
    """Without the figures in which the loader's part cannot be told from the script's."""
    return replace(
        result,
        setup_seconds=None,
        covered_seconds=None,
        page_faults_per_item=None,
        trials=[replace(each, setup_seconds=None) for each in result.trials],
    )


def upper_bound_of(facts: Facts) -> str | None:
    """Why the model may be at work while the loop waits."""
    if facts.background:
        return IN_BACKGROUND
    return facts.device and f"{facts.device} works on a step after the call for it has returned"


def _loop(track: Track) -> WatchedLoop:
    facts = track.facts
    return WatchedLoop(
        kind=facts.kind,
        where=next(iter(facts.lines), None),
        pid=facts.pid,
        rank=facts.rank,
        evaluating=facts.evaluating,
        items=track.items,
        epochs=int(track.latest(EPOCHS)) + bool(track.items),
        counts_restarts=True,
        upper_bound=upper_bound_of(facts),
    )


def _why_not(track: Track) -> tuple[Unobserved, str]:
    if track.facts.unobserved:
        return "untimed", f"{track.facts.unobserved}."
    items = f"{track.items:,} item{'s' * (track.items != 1)}"
    return "too-few-items", f"it gave {items}, and too few of them in a row for a steady state."


def _unfinished_wait(track: Track) -> Iterator[Caveat]:
    if track.waiting_seconds > track.timeline.marks[:, WAIT].max(initial=STUCK_SECONDS):
        yield Caveat(
            "still-waiting",
            f"The script had been waiting {track.waiting_seconds:,.0f} s for an item, which no "
            "figure counts. The loader may be stuck.",
        )


def loader_option(path: str, name: str) -> str:
    """As it can be pasted into the command that is running."""
    relative = os.path.relpath(path)
    return "--loader " + shlex.quote(f"{path if relative.startswith('..') else relative}:{name}")


def untimed_wrapper(facts: Facts) -> Iterator[Caveat]:
    if facts.read_through and not facts.is_named:
        name, where = facts.read_through
        path, named = where.rpartition(":")[0], re.sub(r"\.__(iter|next)__$", "", name)
        remedy = f"add {loader_option(path, named)}"
        if not named.replace(".", "").isidentifier():
            name = name.rpartition("<locals>.")[2].replace("<genexpr>", "a generator expression")
            remedy = "loop over feedrate.watch(...) of it"
        yield Caveat(
            "untimed-wrapper",
            f"The loop reads the loader through {name}, whose own work counts as step time and "
            f"whose items may be others. To time it from outside, {remedy}.",
        )


def _caveats(run: SingleRun, found: Sustained, loop: WatchedLoop) -> Iterator[Caveat]:
    window = found.window
    if loop.upper_bound:
        yield Caveat(
            "upper-bound", f"The wait is an upper bound on the time lost: {loop.upper_bound}."
        )
    if window.span(ITEMS) < FEW_ITEMS:
        yield Caveat("few-items", "Too few items came to tell a warm-up from the rest.")
    seconds, waited = (window.end - run.first_step)[[SECONDS, WAITED]]
    was_cut = window.warm[SECONDS] > run.first_step[SECONDS]
    if was_cut and waited > (found.stall_share + NOTABLE_SHARE) * seconds:
        warmup_seconds = window.warm[SECONDS] - run.timeline.first_item_seconds
        yield Caveat(
            "large-warm-up",
            f"The first {warmup_seconds:.3g} s were cut as warm-up. With them, the steps "
            f"waited {waited / seconds:.0%} of the time.",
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
        "wait_seconds": "every item was the first of its epoch",
        "busy_cores": "the loop was too short",
        "peak_memory_bytes": "the process ended too soon, or the system gives no PSS",
    }
    return {name: why for name, why in reasons.items() if getattr(result, name) is None}

"""Take one trial from its set-up to its recording."""

from collections.abc import Callable

from feedrate.agent.timeline.marks import Go, Length
from feedrate.runners.runner import RunningTrial
from feedrate.timing.recording import Recording
from feedrate.timing.stats.sustained import follow_seconds, second_epoch
from feedrate.timing.timeline import SECONDS, Timeline
from feedrate.timing.trial_length import LONG_RESTART_SHARE, Pilot, Plan

# Each tick costs the trial a few hundred microseconds, so about 0.1% at this length.
LONGEST_TICK_SECONDS = 0.25
TICKS_PER_BUDGET = 80


def tick_seconds(budget_seconds: float) -> float:
    return min(LONGEST_TICK_SECONDS, budget_seconds / TICKS_PER_BUDGET)


def drive(
    trial: RunningTrial,
    recording: Recording,
    plan: Plan | Pilot,
    tick: float,
    limit_seconds: float,
    on_tick: Callable[[Timeline], None],
) -> None:
    """Fill `recording` as the chunks come, so that it holds what was seen if time runs out."""
    timeline = recording.timeline
    length = plan.length if isinstance(plan, Plan) else Length()
    recording.runs_on = isinstance(plan, Pilot) and plan.cover_seconds > 0
    pausing = False
    for chunk in trial.run(Go(length, tick)):
        timeline.add(chunk)
        on_tick(timeline)
        if pausing or chunk.last:
            continue
        recording.cut_short = trial.spent_seconds >= limit_seconds and timeline.items > 1
        piloted = isinstance(plan, Pilot) and plan.has_enough(recording, trial.spent_seconds)
        if isinstance(plan, Pilot):
            recording.piloted_seconds = plan.piloted_seconds
        if pausing := recording.cut_short or piloted:
            trial.pause()
            if timeline.epochs >= 2:
                return  # nothing more is needed of it, and its next item may be far off
    if timeline.epochs >= 2 or not recording.restarts:
        return
    window = recording.window
    if window is None:
        return
    # A restart that cannot be folded in is timed only to be reported.
    foldable = recording.epoch_records is not None
    seconds = follow_seconds(timeline, window) if foldable else 0.0
    if recording.is_long:
        seconds = min(seconds, LONG_RESTART_SHARE * max(limit_seconds - trial.spent_seconds, 0.0))
    crossed = second_epoch(timeline)
    is_fixed = isinstance(plan, Plan) and not plan.time_restart
    if len(crossed) and (is_fixed or crossed[-1, SECONDS] - crossed[0, SECONDS] >= seconds):
        recording.restarted = crossed
    elif isinstance(plan, Plan) and is_fixed:
        recording.restarted = plan.restarted
    elif trial.spent_seconds < limit_seconds:
        _time_restart(trial, recording, min(seconds, limit_seconds - trial.spent_seconds), tick)


def _time_restart(trial: RunningTrial, recording: Recording, seconds: float, tick: float) -> None:
    restarted = Timeline()
    recording.probing = True
    for chunk in trial.run(Go(Length(seconds=seconds, epochs=1), tick, restart=True)):
        restarted.add(chunk)
        if restarted.items:
            recording.restarted, recording.timed_restart = restarted.marks, True

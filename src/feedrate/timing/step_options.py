"""What consumes the items: `--step`, or `--step-time` as a duration or an MLPerf Storage step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from feedrate.agent.case import Case, TrainingStep
from feedrate.agent.errors import UsageError
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.datasets.dataset_source import DatasetSource, LevelSource
from feedrate.model import values
from feedrate.runners.source_names import resolve


@dataclass(frozen=True)
class RealStep:
    """All empty without `--step`."""

    step: TrainingStep | None = None
    files: Sequence[str] = ()


def real_step(given: Any, step_time: values.Duration | None) -> RealStep:
    if given is None:
        return RealStep()
    if step_time is not None:
        raise UsageError("--step and --step-time both say what the step is. Give one of them.")
    found = resolve(given, {}, ())
    if not isinstance(found.source, NamedSource | LiveSource):
        raise UsageError(
            f"--step takes file.py:function or package.module:function, not {given!r}."
        )
    return RealStep(TrainingStep(found.source), found.files)


def plain_step_seconds(
    step_time: values.Duration | None, budget_seconds: float, fewest_steps: int = 2
) -> float | None:
    """None for a preset, whose step depends on each case's batch."""
    if step_time is None or values.preset_record_seconds(step_time):
        return None
    if isinstance(step_time, str) and step_time[:1].isalpha():
        raise UsageError(
            "--step-time takes a duration such as 20ms, or one of "
            f"{', '.join(values.STEP_PRESETS)}; not {step_time!r}."
        )
    step_seconds = values.seconds("--step-time", step_time)
    # So long a step would look like a hang, and most likely lacks its unit.
    if step_seconds >= budget_seconds / fewest_steps:
        raise UsageError(
            f"A step of {step_seconds:g} s does not fit {fewest_steps} times in the budget of "
            f"{budget_seconds:g} s. Give --step-time a unit, as in 20ms, or raise --budget."
        )
    return step_seconds


def with_preset(case: Case, step_time: values.Duration | None, budget_seconds: float) -> Case:
    record_seconds = values.preset_record_seconds(step_time)
    if record_seconds is None or isinstance(case.source, LevelSource):
        return case
    records = case.records_per_item
    if records is None and isinstance(case.source, DatasetSource) and "batch_size" in case.settings:
        records = int(case.settings["batch_size"] or 1)
    if records is None:
        raise UsageError(
            f"--step-time {step_time} is a time for each record, so it needs the batch size. "
            "Give it as --records-per-item."
        )
    return replace(case, step_seconds=plain_step_seconds(records * record_seconds, budget_seconds))

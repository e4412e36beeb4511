"""`measure --step-time`, which may name one of MLPerf Storage's accelerators."""

from msgspec.structs import replace

from feedrate.commands import values
from feedrate.diagnosis import presets
from feedrate.errors import UsageError
from feedrate.model.case import Case, DatasetSource


def plain_step_seconds(step_time: values.Duration | None, budget_seconds: float) -> float | None:
    """None for a preset, whose step depends on each case's batch."""
    if presets.record_seconds(step_time):
        return None
    return values.step_seconds(step_time, budget_seconds)


def with_preset(case: Case, step_time: values.Duration | None, budget_seconds: float) -> Case:
    record_seconds = presets.record_seconds(step_time)
    if record_seconds is None or list(case.settings) == ["rung"]:
        return case
    records = case.records_per_item
    if records is None and isinstance(case.source, DatasetSource) and "batch_size" in case.settings:
        records = int(case.settings["batch_size"] or 1)
    if records is None:
        raise UsageError(
            f"--step-time {step_time} is a time for each record, so it needs the batch size. "
            "Give it as --records-per-item."
        )
    return replace(case, step_seconds=values.step_seconds(records * record_seconds, budget_seconds))

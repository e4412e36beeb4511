"""A loader's stages: what each costs, in which kind of time, and at which line."""

import os

from feedrate.model import figures
from feedrate.model.diagnosis import Stage, record_seconds
from feedrate.model.figures import or_dash
from feedrate.report import charts
from feedrate.report.charts import Bar, BarChart
from feedrate.report.document import Column, Row, Table

# What fits one screen beside the findings.
_MOST_STAGES = 7
_LEAST_STAGE_SHARE = 0.01
_COLOURS = {
    "CPU": charts.BLUE,
    "waiting": charts.ORANGE,
    "no free core": charts.SKY,
    "GIL": charts.PINK,
}


def place_of(where: str | None) -> str:
    """From the current folder, if the file is in it."""
    return (where or "").removeprefix(os.getcwd() + os.sep)


def table(stages: list[Stage], of_dataset: bool) -> Table:
    costliest = sorted(stages, key=lambda stage: -(stage.share or 0.0))[:_MOST_STAGES]
    shown = [each for each in costliest if (each.share or 0.0) >= _LEAST_STAGE_SHARE or each.opaque]
    columns = [
        Column("stage", "text"),
        Column("share"),
        Column("per record"),
        Column("kind", "word"),
        Column("where" * any(each.where for each in stages), "place"),
    ]
    rows = [Row(_cells(stage), is_detail=stage not in shown) for stage in stages]
    reasons = [f"{stage.name}: {stage.opaque}" for stage in stages if stage.opaque]
    return Table("Stages", columns, rows, _overlap(stages, of_dataset), details=reasons)


def _overlap(stages: list[Stage], of_dataset: bool) -> list[str]:
    """Only a dataset's fields take the sum past the whole."""
    is_over = of_dataset and round(100 * sum(each.share or 0.0 for each in stages)) > 100
    return ["The fields are parts of the stages above them, each timed on its own."] * is_over


def _cells(stage: Stage) -> list[str]:
    times = _times(stage)
    return [
        stage.name,
        or_dash(stage.share, figures.share),
        or_dash(record_seconds(stage) or None, figures.duration),
        "opaque" if stage.opaque else max(times, key=times.__getitem__, default=""),
        place_of(stage.where),
    ]


def _times(stage: Stage) -> dict[str, float]:
    """The seconds per record of each kind of time that the stage has."""
    times = {
        "CPU": stage.cpu_seconds,
        "waiting": stage.blocked_seconds,
        "no free core": stage.core_wait_seconds,
        "GIL": stage.gil_wait_seconds,
    }
    return {kind: seconds for kind, seconds in times.items() if seconds}


def chart(stages: list[Stage], of_dataset: bool) -> BarChart:
    bars = []
    kinds: set[str] = set()
    for stage in stages:
        if stage.share is None:
            continue
        times, percent = _times(stage), 100 * stage.share
        total = sum(times.values())
        parts = [(_COLOURS[kind], percent * seconds / total) for kind, seconds in times.items()]
        split = ", ".join(f"{kind} {figures.duration(seconds)}" for kind, seconds in times.items())
        tip = f"Per record: {split}. " * bool(split) + place_of(stage.where)
        share = figures.share(stage.share)
        bars.append(Bar(stage.name, charts.exact(percent), share, tip, None, parts))
        kinds |= times.keys()
    caption = " ".join(
        ["In the order in which a record passes them.", *_overlap(stages, of_dataset)]
    )
    legend = [(colour, kind) for kind, colour in _COLOURS.items() if kind in kinds]
    return BarChart("Stage costs", "share of all stages' cost (%)", bars, caption, legend)

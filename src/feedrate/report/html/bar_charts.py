"""The bar charts that a run has the figures for."""

from collections.abc import Iterator, Sequence

from feedrate.model import figures
from feedrate.model.cluster import Cluster, NodeRate, RankRate
from feedrate.model.comparison import Comparison
from feedrate.model.dataset import DatasetInfo
from feedrate.model.diagnosis import Stage
from feedrate.model.labels import labels_of
from feedrate.model.result import Result
from feedrate.model.run import Run
from feedrate.model.trace import TraceSummary
from feedrate.model.transfer import MEMCPY
from feedrate.report import (
    cluster_words,
    comparison_words,
    diagnosis_words,
    kinds,
    ladder_words,
    result_words,
)
from feedrate.report.html import units
from feedrate.report.html.bars import Bar, BarChart, exact

_KINDS_OF_TIME = {
    "cpu_seconds": ("c0", "CPU"),
    "blocked_seconds": ("c1", "blocked"),
    "gil_wait_seconds": ("c3", "waiting for the GIL"),
    "core_wait_seconds": ("c5", "waiting for a core"),
}
# More would be too long to take in.
_MOST_TRIALS = 7
_MOST_RANKS = 32
_MOST_OPERATIONS = 12


def charts_of(run: Run) -> Iterator[BarChart]:
    kind = kinds.kind_of(run)
    delivered, rungs = kinds.delivered_and_rungs(run)
    if run.diagnosis:
        yield _stages(run.diagnosis.stages)
    if run.compared:
        yield _speedups(run.comparisons or [])
    if kind == "transfer":
        yield _transfers(delivered)
    else:
        for unit in dict.fromkeys(result.unit for result in delivered):
            yield _rates([result for result in delivered if result.unit == unit])
    if rungs:
        yield _ladder(ladder_words.steps_of(rungs, delivered))
    if run.cluster:
        yield from _nodes_and_ranks(run.cluster, delivered)
    if run.trace:
        yield _operations(run.trace)
    if kind == "dataset" and run.dataset:
        yield _fields(run.dataset)


def _rate_bars(results: list[Result], labels: Sequence[str]) -> list[Bar]:
    bars = []
    for label, result in zip(labels, results, strict=True):
        if result.rate:
            unit, count = units.of_rate(result.unit), len(result.trials)
            unsteady = "not steady: " * result_words.is_unsteady(result)
            tip = f"From {count} trial{'s' * (count != 1)}. "
            tip += ", ".join(f"{name}={value}" for name, value in result.settings.items())
            text, colour = unsteady + unit.words(result.rate), "c2" if result.best else "c0"
            bars.append(
                Bar(label + " (best)" * result.best, unit.of(result.rate), text, tip, colour)
            )
    return bars


def _rates(results: list[Result]) -> BarChart:
    unit, bars = units.of_rate(results[0].unit), _rate_bars(results, labels_of(results))
    # A lone case has room for the trials that its interval comes from.
    trials = results[0].trials if len(results) == 1 and bars else []
    if 1 < len(trials) <= _MOST_TRIALS and trials[0].rank is None:
        for number, trial in enumerate(trials, 1):
            rate = trial.rate / unit.size
            tip = f"It ran for {figures.duration(trial.seconds)}."
            bars.append(Bar(f"trial {number}", exact(rate), figures.count(rate), tip, "c5"))
    return BarChart("Rates", f"sustained rate ({unit.name})", bars)


def _ladder(steps: list[Result]) -> BarChart:
    bars = _rate_bars(steps, [row[0] for row in ladder_words.rows(steps)])
    caption = "Each rung adds one kind of work to the one before."
    return BarChart("The ladder", "sustained rate (records/s)", bars, caption)


def _transfers(results: list[Result]) -> BarChart:
    """Of the largest size. The plot against size has the others."""
    size = max((each.transfer.size_bytes for each in results if each.transfer), default=0)
    largest = [each for each in results if each.transfer and each.transfer.size_bytes == size]
    copy = next((each.rate for each in largest if each.name == MEMCPY.path), None)
    is_any_shared = any(each.rate is None for each in largest)
    labels = [each.name.replace(f" {each.settings['size_mb']:g} MB", "") for each in largest]
    return BarChart(
        f"Transfer rates at {figures.size(size)}",
        "rate (MB/s)",
        _rate_bars(largest, labels),
        "A path that only shares memory has no rate, and is in the table." * is_any_shared,
        reference=(copy.value / 1e6, "memcpy") if copy else None,
    )


def _stages(stages: list[Stage]) -> BarChart:
    bars = []
    used: set[tuple[str, str]] = set()
    for stage in stages:
        if stage.share is None:
            continue
        times = {
            key: seconds
            for name, key in _KINDS_OF_TIME.items()
            if (seconds := getattr(stage, name))
        }
        percent, total = 100 * stage.share, sum(times.values())
        parts = [(colour, percent * seconds / total) for (colour, _), seconds in times.items()]
        split = ", ".join(f"{figures.duration(each)} {name}" for (_, name), each in times.items())
        tip = f"{f'A record: {split}. ' * bool(split)}{diagnosis_words.place(stage.where)}"
        bars.append(
            Bar(stage.name, exact(percent), figures.share(stage.share), tip, "muted", parts)
        )
        used |= times.keys()
    caption = "From the source on."
    if any(stage.name.startswith("field ") for stage in stages):
        caption += " The fields are parts of the stages above them."
    legend = [key for key in _KINDS_OF_TIME.values() if key in used]
    return BarChart("Stage costs", "share of all stages' cost (%)", bars, caption, legend)


def _speedups(comparisons: list[Comparison]) -> BarChart:
    bars = [
        Bar(
            comparison_words.case_name(each),
            each.speedup,
            f"{figures.count(each.speedup.value)}x, {each.verdict}",
            comparison_words.verdict(each),
            {"faster": "c2", "slower": "c4"}.get(each.verdict, "c0"),
        )
        for each in comparisons
        if each.speedup
    ]
    axis = "the candidate's rate over the baseline's (x)"
    return BarChart("Speed-up", axis, bars, reference=(1.0, "no change"), points=True)


def _nodes_and_ranks(cluster: Cluster, results: list[Result]) -> Iterator[BarChart]:
    shown = cluster_words.largest_case(cluster, results)
    if shown is None:
        return
    largest, spread = shown
    unit, hosts = units.of_rate(largest.unit), {node.id: node.host for node in cluster.nodes}
    groups: dict[str, list[tuple[str, NodeRate | RankRate]]] = {
        "Nodes": [(f"node {cluster_words.short(each.node)}", each) for each in spread.nodes],
        "Ranks": [(f"rank {each.rank}", each) for each in spread.ranks],
    }
    for title, members in groups.items():
        bars = [
            Bar(
                label + " (straggler)" * each.straggler,
                each.rate,
                unit.words(each.rate),
                f"On {hosts.get(each.node, '')}, node {cluster_words.short(each.node)}.",
                "c4" if each.straggler else "c0",
            )
            for label, each in members
        ]
        caption = f"Of {largest.name}."
        if len(bars) > _MOST_RANKS:
            caption = f"The slowest {_MOST_RANKS} of {len(bars):,}. {caption}"
            bars = sorted(bars, key=lambda bar: bar.extent.value)[:_MOST_RANKS]
        yield BarChart(title, f"sustained rate ({unit.name})", bars, caption)


def _operations(summary: TraceSummary) -> BarChart:
    unit = units.of_time(max((each.seconds for each in summary.top), default=0.0))
    bars = [
        Bar(
            each.name,
            exact(each.seconds / unit.size),
            figures.duration(each.seconds),
            ", ".join(filter(None, [each.category, f"{each.count:,} calls" if each.count else ""])),
        )
        for each in summary.top[:_MOST_OPERATIONS]
    ]
    caption = "Self time leaves out the operations inside."
    return BarChart("Where the time went", f"self time ({unit.name})", bars, caption)


def _fields(dataset: DatasetInfo) -> BarChart:
    bars = [
        Bar(each.name, exact(100 * each.share), figures.share(each.share), each.type)
        for each in dataset.fields
        if each.share is not None
    ]
    return BarChart("Bytes by field", "share of the stored bytes (%)", bars)

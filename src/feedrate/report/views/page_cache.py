"""Where a dataset's figures come from, the page cache or storage, and which one training sees."""

from feedrate.model import figures
from feedrate.model.dataset import DatasetInfo
from feedrate.model.result import CacheFigure, Result
from feedrate.report import charts
from feedrate.report.charts import Bar, BarChart
from feedrate.report.document import present

_FROM = {
    "cold": "from storage",
    "warm": "from the page cache",
    "mixed": "partly from storage and partly from the page cache",
}


def remarks(dataset: DatasetInfo | None, results: list[Result]) -> list[str]:
    """`results` are those that the headline is about."""
    rated = [each for each in results if each.rate]
    if not rated:
        return []
    if dataset and dataset.remote:
        return ["Read from remote storage, which has no page cache."]
    lone = rated[0] if dataset and len(results) == 1 else None
    sources = " ".join(present(_sources(dataset, rated), _other(lone) if lone else None))
    return present(sources, _memory(dataset, rated))


def _sources(dataset: DatasetInfo | None, rated: list[Result]) -> str | None:
    states = {each.cache for each in rated}
    if states == {None}:
        why = rated[0].unmeasured.get("cache")
        unknown = f"Whether it was read from the page cache or from storage is not known: {why}."
        return unknown if dataset and why else None
    if len(states) == 1 and (len(rated) == 1 or states != {"mixed"}):
        return f"Read {_source(rated[0])}."
    if len(rated) > 2:
        counts = (
            f"{count} {words}"
            for state, words in _FROM.items()
            if (count := sum(each.cache == state for each in rated))
        )
        return f"Of {len(rated)} cases, these were read: {', '.join(counts)}."
    known = (f"{each.name} was read {_source(each)}" for each in rated if each.cache)
    return f"{'; '.join(known)}."


def _source(result: Result) -> str:
    assert result.cache is not None
    if result.cache == "mixed" and result.storage_share is not None:
        return f"{figures.share(result.storage_share)} from storage, the rest from the page cache"
    return _FROM[result.cache]


def _other(lead: Result) -> str | None:
    """The figure that does not lead, or why there is none."""
    assert lead.rate is not None
    sentences = []
    for state, figure in (("cold", lead.cold), ("warm", lead.warm)):
        if lead.cache in (state, None):
            continue
        if figure:
            waits = figure.stall_share
            step = "" if waits is None else f"; the step waits {figures.share(waits)} of the time"
            sentences.append(f"{_FROM[state].capitalize()}: {_rate(figure)}{step}.")
        elif (why := lead.unmeasured.get(state)) and lead.cache != "mixed":
            sentences.append(f"No figure {_FROM[state]}: {why}.")
    return " ".join(sentences)


def _rate(figure: CacheFigure) -> str:
    rate = charts.Unit("records/s").words(figure.rate)
    return rate if figure.steady else f"not steady, last at {rate}"


def _memory(dataset: DatasetInfo | None, rated: list[Result]) -> str | None:
    if not (dataset and dataset.selected_bytes and dataset.memory_bytes):
        return None
    data, memory = figures.size(dataset.selected_bytes), figures.size(dataset.memory_bytes)
    if dataset.larger_than_memory:
        return (
            f"The data ({data}) is larger than memory ({memory}), so training will see the rate "
            "from storage."
        )
    if dataset.selected_bytes <= dataset.memory_bytes and any(e.cache == "cold" for e in rated):
        return (
            f"The data ({data}) fits in memory ({memory}), so epochs after the first can come "
            "from the page cache."
        )
    return None


def row(result: Result) -> list[tuple[str, str]]:
    """What the claim rests on."""
    if result.cache is None:
        return []
    if result.storage_share is None:
        return [("page cache", f"{result.cache}: read {_FROM[result.cache]}")]
    text = f"{result.cache}: {figures.share(result.storage_share)} of the bytes came from storage"
    if result.cache != "warm" and result.disk_bytes_per_second:
        text += f", at {figures.size(result.disk_bytes_per_second)}/s"
    return [("page cache", text)]


def chart(results: list[Result]) -> list[BarChart]:
    both = next(((each.warm, each.cold) for each in results if each.warm and each.cold), None)
    if both is None:
        return []
    bars = [
        Bar(
            _FROM[state],
            figure.rate,
            _rate(figure),
            f"From {figures.counted(figure.trial_count, 'trial')}, in which "
            f"{figures.share(figure.storage_share)} of the bytes came from storage.",
        )
        for state, figure in zip(("warm", "cold"), both, strict=True)
    ]
    return [BarChart("Page cache and storage", "sustained rate (records/s)", bars)]

"""What every view says of measured cases: their rates, their table, their warnings, their bars."""

from collections.abc import Collection, Iterator, Sequence

from feedrate.model import figures
from feedrate.model.diagnosis import Proof, Verdict
from feedrate.model.figures import or_dash
from feedrate.model.result import Estimate, Result, Waits
from feedrate.model.rows import labels_of
from feedrate.report import charts
from feedrate.report.charts import Bar, BarChart
from feedrate.report.document import Column, KeyFigure, Row, Table, Tone, present

NO_RATES = "No case gave a rate."
WAITING = "waiting for input"
TONES: dict[Verdict, Tone] = {"input-bound": "bad", "not-input-bound": "good", "unknown": "neutral"}
RECORDS_RULES = {
    "option": "from --records-per-item",
    "declared-batching": "from the declared batching",
    "first-dimension": "from the arrays' first dimension",
    "one-per-item": "as no batching was found",
}
# More would bury the warning itself.
_MOST_NAMES = 8
# More would be too long to take in.
_MOST_TRIAL_BARS = 7


def has_warning(result: Result, code: str) -> bool:
    return any(caveat.code == code for caveat in result.warnings)


def rate_of(result: Result) -> str:
    assert result.rate is not None
    rate = charts.Unit(f"{result.unit}/s").words(result.rate)
    return f"Not steady: last at {rate}" if _is_unsteady(result) else rate


def bounds(result: Result) -> str:
    """A rate that was still moving has no interval worth the name."""
    assert result.rate is not None
    if _is_unsteady(result):
        return "not steady"
    return figures.interval(result.rate.low, result.rate.high)


def _is_unsteady(result: Result) -> bool:
    return has_warning(result, "not-steady")


def waiting(result: Result) -> str:
    if result.stall_share is None:
        return "-"
    bound = "at most " if result.loop and result.loop.upper_bound else ""
    return bound + figures.share(result.stall_share)


def gain(speedup: Estimate, words: str = "") -> str:
    """The words stand between the figure and its interval."""
    return f"{figures.count(speedup.value)}x{words} ({figures.interval(speedup.low, speedup.high)})"


def waits(found: Waits) -> str:
    p50, p99, longest = map(figures.duration, (found.p50, found.p99, found.max))
    return f"{p50} p50, {p99} p99, {longest} longest"


def no_rate(result: Result) -> str:
    why = f": {result.reason}" if result.status == "skipped" else "."
    return f"{result.name} {result.status}{why}"


def skipped(results: list[Result]) -> list[str]:
    return [no_rate(result) for result in results if result.status == "skipped"]


def key_figures(
    result: Result | None, proof: Proof | None = None, *, is_rate_said: bool = False
) -> list[KeyFigure]:
    """Of the one case that the verdict is about. The headline may have said the rate."""
    if result is None or result.rate is None:
        return []
    # A short watch gives no interval, and no longer budget would.
    interval = "" if result.loop and result.rate.low is None else f" ({bounds(result)})"
    rate = figures.count(result.rate.value)
    found = [KeyFigure(rate, f"{result.unit}/s{interval}", is_detail=is_rate_said)]
    if result.stall_share is not None:
        found.append(KeyFigure(waiting(result), WAITING))
    if proof:
        speedup = proof.speedup
        label = f"proven speed-up ({figures.interval(speedup.low, speedup.high)})"
        found.append(KeyFigure(f"{figures.count(speedup.value)}x", label))
    elif result.wait_seconds:
        found.append(KeyFigure(figures.duration(result.wait_seconds.p99), "p99 wait"))
    if result.peak_memory_bytes:
        found.append(KeyFigure(figures.size(result.peak_memory_bytes), "peak memory"))
    return found


def table(results: list[Result], detail: Collection[str] = ()) -> Table:
    """A row for each case. The columns whose headers are in `detail` are detail."""
    stepped = any(result.step_seconds for result in results)
    headers = [
        " or ".join(dict.fromkeys(f"{result.unit}/s" for result in results)),
        "95% interval",
        "waiting" if stepped else "p99 wait",
        "busy cores",
        "memory",
    ]
    columns = [Column("case", "text"), *(Column(h, is_detail=h in detail) for h in headers)]
    rows = [
        Row([label, *_cells(result, stepped)], "best" * result.best)
        for label, result in zip(labels_of(results), results, strict=True)
    ]
    return Table("Cases", columns, rows, [*conditions(results), *present(least_covered(results))])


def _cells(result: Result, stepped: bool) -> list[str]:
    if result.rate is None:
        return ["no rate" if result.status == "ok" else result.status]
    p99 = result.wait_seconds.p99 if result.wait_seconds else None
    return [
        figures.count(result.rate.value),
        bounds(result),
        waiting(result) if stepped else or_dash(p99, figures.duration),
        or_dash(result.busy_cores, "{:.2f}".format),
        or_dash(result.peak_memory_bytes, figures.size),
    ]


def conditions(results: list[Result]) -> list[str]:
    """What was skipped, and how records were counted."""
    counted = (result for result in results if result.unit == "records")
    rules = {result.records_rule: None for result in counted if result.records_rule}
    return [*skipped(results), *(f"Records per item {RECORDS_RULES[rule]}." for rule in rules)]


def least_covered(results: list[Result]) -> str | None:
    """How far the rates hold, of those cases that did not run for a whole epoch."""
    stretches = [
        each.covered_seconds
        for each in results
        if each.covered_seconds and each.unit == "records" and not each.epoch_records
    ]
    if not stretches:
        return None
    return (
        f"Where no epoch ended, a rate may hold only for the first "
        f"{figures.duration(min(stretches))}: a later pause is not in it."
    )


def warnings(
    results: list[Result], *, counted: Collection[str] = (), left_out: Collection[str] = ()
) -> list[str]:
    """Each kind is spelled out once, for the first case that has it.

    For a code in `counted`, a table shows which cases have it. For one in `left_out`, a table
    says all that the warning would.
    """
    cases: dict[str, list[tuple[str, str]]] = {}
    for result in results:
        for caveat in result.warnings:
            if caveat.code not in left_out:
                cases.setdefault(caveat.code, []).append((result.name, caveat.message))
    notes = []
    for code, ((name, message), *others) in cases.items():
        if others and code in counted:
            notes.append(f"{len(others) + 1} cases: {message}")
            continue
        also = f" Likewise: {_some([other for other, _ in others])}." if others else ""
        notes.append(f"{name}: {message}{also}" if len(results) > 1 else message)
    return notes


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return "; ".join(names[:_MOST_NAMES]) + f"; and {more:,} more" * (more > 0)


def rate_charts(results: list[Result]) -> Iterator[BarChart]:
    for counted in dict.fromkeys(result.unit for result in results):
        alike = [result for result in results if result.unit == counted]
        unit, bars = charts.rate_unit(counted), rate_bars(alike, labels_of(alike))
        # A lone case has room for the trials that its interval comes from.
        trials = alike[0].trials if len(alike) == 1 and bars else []
        if 1 < len(trials) <= _MOST_TRIAL_BARS and trials[0].rank is None:
            for number, trial in enumerate(trials, 1):
                rate = trial.rate / unit.size
                tip = f"It ran for {figures.duration(trial.seconds)}."
                bars.append(
                    Bar(f"trial {number}", charts.exact(rate), figures.count(rate), tip, charts.SKY)
                )
        yield BarChart("Rates", f"sustained rate ({unit.name})", bars)


def rate_bars(results: list[Result], labels: Sequence[str]) -> list[Bar]:
    bars = []
    for label, result in zip(labels, results, strict=True):
        if result.rate:
            unit = charts.rate_unit(result.unit)
            text = "not steady: " * _is_unsteady(result) + unit.words(result.rate)
            tip = f"From {figures.counted(len(result.trials), 'trial')}. " * bool(result.trials)
            tip += ", ".join(f"{name}={value}" for name, value in result.settings.items())
            colour = charts.GREEN if result.best else charts.BLUE
            bars.append(
                Bar(label + " (best)" * result.best, unit.of(result.rate), text, tip, colour)
            )
    return bars

"""Times per call: which function or mode is the fastest, and what a profiler adds."""

from collections.abc import Iterator
from typing import TypeAlias

from feedrate.model import figures
from feedrate.model.result import Estimate, ProfiledRun, Result
from feedrate.model.rows import name_without
from feedrate.model.run import Run
from feedrate.report.document import Document, Row, Table, columns
from feedrate.report.views import cases, context, course
from feedrate.timing.intervals import clearly_highest

_Rated: TypeAlias = list[tuple[Result, Estimate]]

_CHANGES = {
    "sync": "tf.config.experimental.set_synchronous_execution(True)",
    "async": "tf.config.experimental.set_synchronous_execution(False)",
    "function": "@tf.function",
    "jit": "@jax.jit",
}


def document(run: Run) -> Document:
    results = run.results or []
    headline, *others = conclusions(results) or [cases.NO_RATES]
    profiled = [_profiles(e.name, e.rate, e.profiles) for e in results if e.rate and e.profiles]
    return Document(
        headline=headline,
        conclusions=others,
        warnings=cases.warnings(results, counted=["wide-interval"]),
        tables=[_table(results), *profiled],
        charts=lambda: [*cases.rate_charts(results), *course.plots(results)],
        footer=[context.machine_line(run.machine)],
    )


def conclusions(results: list[Result]) -> list[str]:
    rated = [(result, result.rate) for result in results if result.rate]
    if len(rated) < 2:
        return [f"{result.name} takes {_time(rate)} a call." for result, rate in rated]
    if all(_is_built_in(result) for result, _ in rated):
        return list(_of_suite(rated)) or [_of_functions(rated)]
    groups: dict[str, _Rated] = {}
    for result, rate in rated:
        if "mode" in result.settings:
            groups.setdefault(name_without(result, "mode"), []).append((result, rate))
    of_modes = [_of_modes(name, group) for name, group in groups.items() if len(group) > 1]
    return of_modes or [_of_functions(rated)]


def _is_built_in(result: Result) -> bool:
    """A user's function may have settings of the same names, but is not named after them so."""
    return result.name == "{} {}: {}".format(*map(result.settings.get, ("framework", "mode", "op")))


def _of_functions(rated: _Rated) -> str:
    (first, fastest), (second, next_rate), *_ = sorted(rated, key=lambda pair: -pair[1].value)
    if clearly_highest([fastest, next_rate]) is None:
        return f"{first.name} and {second.name} are the fastest, and cannot be told apart."
    return (
        f"{first.name} is the fastest: {_time(fastest)} a call, "
        f"{_gain(fastest, next_rate)} as fast as {second.name}."
    )


def _of_modes(name: str, group: _Rated) -> str:
    """Against eager execution as it comes. A graph that may have lost its work cannot win."""
    rates = {
        str(result.settings["mode"]): rate
        for result, rate in group
        if not result.facts.get("constant_graph")
    }
    if not rates:
        return f"{name}: every mode's graph may have lost its work, so none is recommended."
    usual = next(mode for mode in ("sync", "eager", *rates) if mode in rates)
    best = max(rates, key=lambda mode: rates[mode].value)
    if best == usual or clearly_highest([rates[best], rates[usual]]) is None:
        return f"{name}: no mode is shown to beat {usual}."
    change = _CHANGES.get(best, f"mode={best}")
    return f"{name}: use {change}, {_gain(rates[best], rates[usual])} as fast as {usual}."


def _of_suite(rated: _Rated) -> Iterator[str]:
    costs = [
        f"{result.settings['framework']} {_time(rate)}"
        for result, rate in rated
        if result.settings["op"] == "add" and result.settings["mode"] in ("sync", "eager")
    ]
    if costs:
        yield f"An eager op: {', '.join(costs)}."
    groups: dict[str, _Rated] = {}
    for result, rate in rated:
        if result.settings["op"] != "add":
            name = f"{result.settings['op']} in {result.settings['framework']}"
            groups.setdefault(name, []).append((result, rate))
    yield from (_of_modes(name, group) for name, group in groups.items() if len(group) > 1)


def _time(rate: Estimate) -> str:
    return figures.duration(1 / rate.value)


def _gain(fast: Estimate, slow: Estimate) -> str:
    return f"{fast.value / slow.value:,.1f}x"


def _table(results: list[Result]) -> Table:
    notes = []
    for result in results:
        if result.status == "skipped":
            notes.append(f"{result.name}: {result.reason}")
        if result.facts.get("set_up"):
            notes.append(f"{result.name} returns a function, and that was timed.")
    rows = [Row([result.name, *_cells(result)]) for result in results]
    return Table("Cases", columns("case", "us/call", "95% interval", "calls/s"), rows, notes)


def _cells(result: Result) -> list[str]:
    rate = result.rate
    if rate is None:
        return [result.status]
    low, high = (1e6 / rate.high, 1e6 / rate.low) if rate.low and rate.high else (None, None)
    return [figures.count(1e6 / rate.value), figures.interval(low, high), figures.count(rate.value)]


def _profiles(name: str, clean_rate: Estimate, profiles: list[ProfiledRun]) -> Table:
    rows, paths = [], []
    for each in profiles:
        label = "with Python calls" if each.python else "without"
        cost = figures.count(each.call_seconds * clean_rate.value, 2)
        rows.append(Row([label, figures.count(1e6 * each.call_seconds), f"{cost}x"]))
        paths.append(f"{label}: {each.path}")
    first = f"{name}, {profiles[0].calls} calls under the profiler of {profiles[0].profiler}"
    return Table("Profiles", columns(first, "us/call", "of the clean run"), rows, paths)

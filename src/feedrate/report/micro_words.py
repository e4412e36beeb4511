"""What times per call come to, in sentences and cells for any report."""

from collections.abc import Iterator

from feedrate.model import figures
from feedrate.model.result import Estimate, Result
from feedrate.timing.stats.intervals import clearly_highest

_CHANGES = {
    "sync": "tf.config.experimental.set_synchronous_execution(True)",
    "async": "tf.config.experimental.set_synchronous_execution(False)",
    "function": "@tf.function",
    "jit": "@jax.jit",
}
HEADERS = ("us/call", "95% interval", "calls/s")


def conclusion(results: list[Result]) -> list[str]:
    rated = [(result, result.rate) for result in results if result.rate]
    if len(rated) < 2:
        return [f"{result.name} takes {_time(rate)} a call." for result, rate in rated]
    if all(result.name == _suite_name(result) for result, _ in rated):
        return list(_of_suite(rated))
    groups: dict[str, list[tuple[Result, Estimate]]] = {}
    for result, rate in rated:
        if "mode" in result.settings:
            name = result.name.replace(f" mode={result.settings['mode']}", "")
            groups.setdefault(name, []).append((result, rate))
    of_modes = [_of_modes(name, group) for name, group in groups.items() if len(group) > 1]
    return of_modes or [_of_functions(rated)]


def cells(result: Result) -> list[str]:
    rate = result.rate
    if rate is None:
        return [result.status]
    low, high = (1e6 / rate.high, 1e6 / rate.low) if rate.low and rate.high else (None, None)
    return [figures.count(1e6 / rate.value), figures.interval(low, high), figures.count(rate.value)]


def notes(results: list[Result]) -> Iterator[str]:
    for result in results:
        if result.status == "skipped":
            yield f"{result.name}: {result.reason}"
        if result.facts.get("set_up"):
            yield f"{result.name} returns a function, and that was timed."


def profiles(result: Result) -> Iterator[str]:
    if result.profiles and result.rate:
        first = result.profiles[0]
        name = figures.line(result.name)
        yield f"\n  {name}, {first.calls} calls under the profiler of {first.profiler}:"
        for each in result.profiles:
            label = "with Python calls" if each.python else "without"
            cost = each.call_seconds * result.rate.value
            yield (
                f"    {label:<18}{figures.count(1e6 * each.call_seconds)} us/call, "
                f"{figures.count(cost, 2)}x the clean run\n      {figures.line(each.path)}"
            )


def _suite_name(result: Result) -> str:
    """A user's function may have settings of the same names, but is not named so."""
    return "{} {}: {}".format(*map(result.settings.get, ("framework", "mode", "op")))


def _time(rate: Estimate) -> str:
    return figures.duration(1 / rate.value)


def _gain(fast: Estimate, slow: Estimate) -> str:
    return f"{fast.value / slow.value:,.1f}x"


def _of_functions(rated: list[tuple[Result, Estimate]]) -> str:
    (first, fastest), (second, next_rate), *_ = sorted(rated, key=lambda pair: -pair[1].value)
    if clearly_highest([fastest, next_rate]) is None:
        return f"{first.name} and {second.name} are the fastest, and cannot be told apart."
    return (
        f"{first.name} is the fastest: {_time(fastest)} a call, "
        f"{_gain(fastest, next_rate)} as fast as {second.name}."
    )


def _of_modes(name: str, group: list[tuple[Result, Estimate]]) -> str:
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


def _of_suite(rated: list[tuple[Result, Estimate]]) -> Iterator[str]:
    costs = [
        f"{result.settings['framework']} {_time(rate)}"
        for result, rate in rated
        if result.settings["op"] == "add" and result.settings["mode"] in ("sync", "eager")
    ]
    if costs:
        yield f"An eager op: {', '.join(costs)}."
    groups: dict[str, list[tuple[Result, Estimate]]] = {}
    for result, rate in rated:
        if result.settings["op"] != "add":
            name = f"{result.settings['op']} in {result.settings['framework']}"
            groups.setdefault(name, []).append((result, rate))
    yield from (_of_modes(name, group) for name, group in groups.items() if len(group) > 1)

"""What a result or a sweep comes to, in sentences and cells for any report."""

from collections.abc import Callable

from feedrate.model import figures
from feedrate.model.result import Result, Waits

_RULES = {
    "option": "from --records-per-item",
    "declared-batching": "from the declared batching",
    "first-dimension": "from the arrays' first dimension",
    "one-per-item": "as no batching was found",
}
_CACHE = {
    "warm": "warm: the files came from memory",
    "cold": "cold: the files came from the disk",
    "mixed": "mixed: the files came partly from the disk",
}


def no_rate(result: Result) -> str:
    why = f": {result.reason}" if result.status == "skipped" else "."
    return f"{figures.line(result.name)} {result.status}{figures.plain(why)}"


def skipped(results: list[Result]) -> list[str]:
    return [no_rate(result) for result in results if result.status == "skipped"]


def step(result: Result) -> str | None:
    if not result.step_seconds or result.stall_share is None:
        return None
    return (
        f"A {figures.duration(result.step_seconds)} step waits "
        f"{figures.share(result.stall_share)} of the time: the accelerator's utilisation "
        f"is {figures.share(1 - result.stall_share)}."
    )


def sweep_headers(stepped: bool) -> list[str]:
    return ["records/s", "95% interval", "waiting" if stepped else "p99 wait", "cores", "memory"]


def sweep_notes(results: list[Result]) -> list[str]:
    counted = (result for result in results if result.unit == "records")
    rules = {result.records_rule: None for result in counted if result.records_rule}
    notes = [*skipped(results), *(f"Records per item {_RULES[rule]}." for rule in rules)]
    if states := sorted({result.cache for result in results if result.cache}):
        notes.append(f"Page cache: {' or '.join(states)}.")
    return [*notes, *filter(None, [least_covered(results)])]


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
        f"Where no epoch ended, a rate covers at least the first {figures.duration(min(stretches))}"
        ", and no pause that first comes later."
    )


def is_unsteady(result: Result) -> bool:
    return any(caveat.code == "not-steady" for caveat in result.warnings)


def bounds(result: Result) -> str:
    """A rate that was still moving has no interval worth the name."""
    assert result.rate is not None
    if is_unsteady(result):
        return "not steady"
    return figures.interval(result.rate.low, result.rate.high)


def waits(found: Waits) -> str:
    p50, p99, longest = map(figures.duration, (found.p50, found.p99, found.max))
    return f"{p50} p50, {p99} p99, {longest} longest"


def rate_of(result: Result) -> str:
    assert result.rate is not None
    interval = figures.interval(result.rate.low, result.rate.high)
    prefix = "Not steady: last at " if is_unsteady(result) else ""
    return f"{prefix}{figures.count(result.rate.value)} {result.unit}/s ({interval})"


def sweep_verdict(results: list[Result]) -> str:
    if best := next((result for result in results if result.best), None):
        return f"Best: {figures.line(best.name)}, at {rate_of(best)}."
    rated = sum(result.rate is not None for result in results)
    if rated < 2:
        return f"{rated} of {len(results)} cases gave a rate."
    return "No case is clearly best."


def sweep_cells(result: Result, stepped: bool) -> list[str]:
    if result.rate is None:
        return ["no rate" if result.status == "ok" else result.status]
    p99 = result.wait_seconds.p99 if result.wait_seconds else None
    return [
        figures.count(result.rate.value),
        bounds(result),
        or_dash(result.stall_share, figures.share) if stepped else or_dash(p99, figures.duration),
        or_dash(result.busy_cores, "{:.2f}".format),
        or_dash(result.peak_memory_bytes, figures.size),
    ]


def or_dash(value: float | None, show: Callable[[float], str]) -> str:
    return "-" if value is None else show(value)


def details(result: Result) -> list[tuple[str, str]]:
    def figure(name: str, show: Callable[[float], str]) -> str:
        value = getattr(result, name)
        return missing(name) if value is None else show(value)

    def missing(name: str) -> str:
        return f"not measured: {figures.line(result.unmeasured.get(name, 'no reason given'))}"

    assert result.rate is not None
    rate = result.rate.value
    rule = _RULES.get(result.records_rule or "", "")
    timed_seconds = sum(trial.seconds for trial in result.trials)
    trials = f"{len(result.trials)}, {figures.duration(timed_seconds)} in all"
    rows = [
        (
            "items",
            figure(
                "items_per_second",
                lambda items: f"{figures.count(items)}/s of {_records(rate / items)}, {rule}",
            ),
        ),
        ("delivered", figure("bytes_per_second", lambda value: f"{figures.size(value)}/s")),
        ("wait", waits(result.wait_seconds) if result.wait_seconds else missing("wait_seconds")),
        ("set-up", figure("setup_seconds", figures.duration)),
        ("first item", figure("first_item_seconds", figures.duration)),
        ("warm-up", figure("warmup_seconds", lambda s: figures.duration(s) if s else "none found")),
        ("epoch restart", figure("epoch_restart_seconds", figures.duration)),
        ("busy cores", figure("busy_cores", "{:.2f}".format)),
        ("peak memory", figure("peak_memory_bytes", figures.size)),
        ("trials", trials if result.trials else "not listed"),
    ]
    if result.covered_seconds:
        extent = "to the end of an epoch" if result.epoch_records else "in which no epoch ended"
        rows.insert(
            -1, ("covers", f"{figures.duration(result.covered_seconds)} unbroken, {extent}")
        )
    if result.cache:
        rows.insert(-1, ("page cache", _CACHE[result.cache]))
    settings = " ".join(f"{name}={value}" for name, value in result.settings.items())
    return [("settings", figures.line(settings)), *rows] if settings else rows


def _records(per_item: float) -> str:
    shown = f"{round(per_item, 1):,.1f}".removesuffix(".0")
    return f"{shown} record{'s' * (shown != '1')}"

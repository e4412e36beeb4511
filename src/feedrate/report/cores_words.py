"""What a sweep over cores comes to, in sentences and cells for any report."""

import math
import textwrap

from feedrate.microbench.cores.speedups import WORTHWHILE_GAIN, cores_of
from feedrate.model import figures
from feedrate.model.result import Result
from feedrate.timing.stats.intervals import half_width_share

_UNITS = {"flops": ("GFLOP/s", 1e9), "calls": ("calls/s", 1.0)}
# Of a line of 80 columns.
_ROOM = 75


def headers(results: list[Result]) -> list[str]:
    unit = _UNITS["flops" if any(each.unit == "flops" for each in results) else "calls"][0]
    return ["cores", unit, "+-", " wall/call", "CPU/call", "busy", "speed-up", "effic."]


def notes_on(results: list[Result]) -> list[str]:
    # The last of each series has the most products.
    placed = {series_of(each): each.facts["placement"] for each in results if _is_spread(each)}
    notes = [f"{series} placed products: {placement}." for series, placement in placed.items()]
    return notes + [f"{each.name}: {each.reason}" for each in results if each.status == "skipped"]


def conclusion(results: list[Result], code_apart: bool = False) -> list[str]:
    """A line that is indented is one to copy."""
    lines = []
    for result in results:
        if result.scaling and result.scaling.recommended:
            others = [
                each
                for each in results
                if each.rate and each.settings["framework"] == result.settings["framework"]
            ]
            if len({each.settings["cores"] for each in others}) > 1:
                lines += _advice(result, others, code_apart)
    if any(result.status == "ok" and result.rate is None for result in results):
        lines.append("Products of constants are not computed. Feed the inputs: --no-const-fold")
    counts = {result.settings["cores"] for result in results if result.rate}
    if counts and not lines:
        why = "One count shows no scaling" if len(counts) == 1 else "No count is a usable one"
        lines.append(f"{why}. For the setting to use, give no counts: feedrate cores")
    return lines


def _advice(result: Result, others: list[Result], code_apart: bool) -> list[str]:
    assert result.scaling is not None
    count, base, speedup = (
        result.settings["cores"],
        result.scaling.base_cores,
        result.scaling.speedup,
    )
    name = series_of(result)
    larger = [each.scaling.speedup for each in others if each.scaling and cores_of(each) > base]
    if count != base:
        verdict, is_proven = f"{name}: {count} cores, {speedup.value:.1f}x", (speedup.low or 0) > 1
    elif any(_has(each, "past-usable-cores") and _gains(each) for each in others):
        return [f"{name}: more cores help, but only counts past the usable ones showed it."]
    else:
        verdict = f"{name}: no real gain past {base} core{'s' * (base != 1)}"
        is_proven = all((each.high or math.inf) <= WORTHWHILE_GAIN for each in larger)
    was_busy = any(_has(each, "busy-machine") for each in others)
    verdict += "." if is_proven and not was_busy else ", unproven."
    setting = str(result.facts["setting"])
    if code_apart or len(verdict + setting) > _ROOM:
        lead = verdict if code_apart else f"{verdict} Use"
        return [lead, *textwrap.indent(setting, "  ").splitlines()]
    return [f"{verdict} Use {setting}"]


def _has(result: Result, code: str) -> bool:
    return any(caveat.code == code for caveat in result.warnings)


def _gains(result: Result) -> bool:
    return bool(result.scaling and (result.scaling.speedup.low or 0) > WORTHWHILE_GAIN)


def series_of(result: Result) -> str:
    return result.name.rpartition(" cores=")[0]


def _is_spread(result: Result) -> bool:
    return "devs" in str(result.settings.get("follow")) and bool(result.facts.get("placement"))


def cells(result: Result) -> list[str]:
    rate, scaling = result.rate, result.scaling
    if rate is None or scaling is None:
        return ["folded" if result.status == "ok" else result.status]
    return [
        figures.count(rate.value / _UNITS[result.unit][1]),
        "-" if rate.low is None else f"{half_width_share(rate):.0%}",
        figures.duration(scaling.wall_seconds),
        "-" if scaling.cpu_seconds is None else figures.duration(scaling.cpu_seconds),
        "-" if result.busy_cores is None else f"{result.busy_cores:.2f}",
        f"{scaling.speedup.value:.2f}x",
        f"{scaling.efficiency:.0%}",
    ]

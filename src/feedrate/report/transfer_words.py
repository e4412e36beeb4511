"""What a run of transfers comes to, and the change that was measured to help."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from feedrate.model import figures
from feedrate.model.result import Estimate, Result
from feedrate.model.run import Run
from feedrate.model.transfer import MEMCPY

# With an interval that reaches this far above it, not even a rate's first digit is sure.
_ROUGH = 1.25


@dataclass(frozen=True)
class _Change:
    before: Result
    after: Result
    speedup: Estimate
    verdict: str

    @property
    def size(self) -> str:
        bounds = figures.interval(self.speedup.low, self.speedup.high)
        return f"{figures.count(self.speedup.value)}x ({bounds})"


def conclusion(run: Run) -> list[str]:
    """A line that is indented is one to copy, and must not be wrapped."""
    results = [each for each in run.results or () if each.transfer and each.name != MEMCPY.path]
    if not results:
        return ["No transfer was measured."]
    # The smaller sizes of a curve show the fixed cost and the caches more than the path.
    largest = max(each.transfer.size_bytes for each in results if each.transfer)
    named = {
        each.name: each for each in results if each.transfer and each.transfer.size_bytes == largest
    }
    changes = [
        _Change(named[each.baseline], named[each.candidate], each.speedup, each.verdict)
        for each in run.comparisons or ()
        if each.speedup and each.baseline in named and each.candidate in named
    ]
    of_path = [
        each for each in changes if each.before.settings["path"] != each.after.settings["path"]
    ]
    of_allocator = [each for each in changes if each not in of_path]
    return [
        *_standing(list(named.values()), [each.after for each in of_allocator]),
        *_pinning(of_path),
        *_allocator(of_allocator),
        *_profiles(results),
    ]


def _standing(results: list[Result], alternatives: list[Result]) -> Iterator[str]:
    copies = [each for each in results if each.rate and each not in alternatives]
    copies.sort(key=lambda each: each.rate.value if each.rate else 0)
    if len(copies) > 1:
        yield f"Copies run from {_rate(copies[0])} to {_rate(copies[-1])}."
    elif copies:
        yield f"The copy runs at {_rate(copies[0])}."
    else:
        yield "These paths only share memory, so they have a latency and no rate."


def _pinning(changes: list[_Change]) -> Iterator[str]:
    if best := _best(changes):
        yield f"Pinned memory makes {_what(best.before)} {best.size} as fast, once it is pinned:"
        yield f"  {best.after.transfer.call if best.after.transfer else ''}"
    elif changes:
        yield "Pinned memory gave no clear gain."


def _allocator(changes: list[_Change]) -> Iterator[str]:
    best = _best(changes)
    if best is None:
        if names := dict.fromkeys(str(each.after.settings["allocator"]) for each in changes):
            yield f"No clear gain from {' or '.join(names)}. A longer --budget shows smaller ones."
        return
    name = best.after.settings["allocator"]
    own = [each for each in changes if each.after.settings["allocator"] == name]
    text = f"{name} makes {_what(best.before)} {best.size} as fast"
    before, after = best.before.page_faults_per_item, best.after.page_faults_per_item
    if before is not None and after is not None and round(after) < before / 2:
        text += f", with {after:,.0f} page faults a call instead of {before:,.0f}"
    if len(own) > 1:
        text += f". It clearly helps {sum(each.verdict == 'faster' for each in own)} of {len(own)}"
    if slower := [each for each in own if each.verdict == "slower"]:
        worst = min(slower, key=lambda each: each.speedup.value)
        text += f" and slows {len(slower)}, at worst {_what(worst.before)} to {worst.size}"
    line = best.after.transfer and best.after.transfer.allocator_line
    yield f"{text}. Put this before your command:" if line else f"{text}."
    if line:
        yield f"  {line}"


def _profiles(results: list[Result]) -> Iterator[str]:
    paths = [
        path for each in results if each.transfer for path in each.transfer.flame_graphs.values()
    ]
    if paths:
        yield f"Flame graphs are in {os.path.dirname(paths[0]) or '.'}."


def _best(changes: list[_Change]) -> _Change | None:
    """By the interval's lower end, since the largest of many estimates is likely a lucky one."""
    faster = [each for each in changes if each.verdict == "faster"]
    return max(faster, key=lambda each: each.speedup.low or 0, default=None)


def _what(result: Result) -> str:
    return " ".join(str(result.settings[key]) for key in ("framework", "path", "direction"))


def _rate(result: Result) -> str:
    assert result.rate is not None
    share = result.transfer and result.transfer.memcpy_share
    of_memcpy = f", {figures.count(100 * share, 2)}% of memcpy" if share else ""
    rate = result.rate
    roughly = "roughly " * (rate.high is None or rate.high > _ROUGH * rate.value)
    return f"{roughly}{figures.count(rate.value / 1e6)} MB/s ({_what(result)}{of_memcpy})"

"""What a run of `transfer` comes to: the fastest way in each direction, and the change to make."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from feedrate.model import figures
from feedrate.model.result import Estimate, Result
from feedrate.model.run import Run
from feedrate.model.transfer import DIRECTIONS, is_memcpy
from feedrate.report import charts
from feedrate.report.document import Code, Entry, Statement
from feedrate.timing.intervals import DEFAULT_MARGIN

# With an interval that reaches this far above it, not even a rate's first digit is sure.
_ROUGH = 1.25
MEGABYTES = charts.rate_unit("bytes")
WAYS = {"to-python": "to Python", "from-python": "from Python"}


@dataclass(frozen=True)
class _Change:
    before: Result
    after: Result
    speedup: Estimate
    verdict: str

    @property
    def is_pinning(self) -> bool:
        return self.before.settings["path"] != self.after.settings["path"]

    @property
    def name(self) -> str:
        return "pinned memory" if self.is_pinning else str(self.after.settings["allocator"])

    @property
    def sure_gain(self) -> float:
        """The interval's lower end, since the largest of many estimates is likely a lucky one."""
        return self.speedup.low or 0.0

    @property
    def helps(self) -> bool:
        """By a margin, or one of a dozen paths would often seem to gain by chance."""
        return self.sure_gain > 1 + DEFAULT_MARGIN

    @property
    def size(self) -> str:
        bounds = figures.interval(self.speedup.low, self.speedup.high)
        return f"{figures.count(self.speedup.value)}x as fast ({bounds})"


def conclusions(run: Run) -> list[Statement]:
    """The first is the headline."""
    results = [each for each in run.results or () if each.transfer and not is_memcpy(each.settings)]
    if not results:
        return ["No transfer was measured."]
    named = {each.name: each for each in largest(results)[1]}
    changes = [
        _Change(named[each.baseline], named[each.candidate], each.speedup, each.verdict)
        for each in run.comparisons or ()
        if each.speedup and each.baseline in named and each.candidate in named
    ]
    graphs = [
        path for each in results if each.transfer for path in each.transfer.flame_graphs.values()
    ]
    return [
        *_fastest(list(named.values())),
        *_advice(changes),
        *(f"Flame graphs are in {os.path.dirname(path) or '.'}." for path in graphs[:1]),
    ]


def largest(results: list[Result]) -> tuple[int, list[Result]]:
    """The smaller sizes of a curve show the fixed cost and the caches more than the path."""
    size = max((each.transfer.size_bytes for each in results if each.transfer), default=0)
    return size, [each for each in results if each.transfer and each.transfer.size_bytes == size]


def _fastest(results: list[Result]) -> Iterator[Statement]:
    copies = sorted((x for x in results if x.rate), key=lambda x: -_rate(x).value)
    ways = [[each for each in copies if each.settings["direction"] == way] for way in DIRECTIONS]
    ranked = [each for each in ways if each]
    if not ranked:
        yield "These paths only share memory, so they have a latency and no rate."
        return
    which = "The fastest copy" if any(len(each) > 1 for each in ranked) else "The copy"
    yield f"{which} runs at {', and '.join(_speed(each[0]) for each in ranked)}."
    yield from (_winner(*each) for each in ranked)
    shared = [each for each in results if not each.rate]
    if seconds := [each.transfer.latency_seconds for each in shared if each.transfer]:
        paths = ", ".join(dict.fromkeys(str(each.settings["path"]) for each in shared))
        span = " to ".join(dict.fromkeys(map(figures.duration, (min(seconds), max(seconds)))))
        yield f"Sharing memory ({paths}) needs no copy: {span} a call."


def _speed(result: Result) -> str:
    rate = _rate(result)
    roughly = "roughly " * (rate.high is None or rate.high > _ROUGH * rate.value)
    return f"{roughly}{megabytes(rate)} MB/s {WAYS[str(result.settings['direction'])]}"


def _winner(best: Result, *others: Result) -> Entry:
    assert best.transfer is not None
    given, rate = best.settings, MEGABYTES.of(_rate(best))
    under = f" under {given['allocator']}" if given["allocator"] else ""
    facts = [f"{figures.interval(rate.low, rate.high)} MB/s" if rate.low else "One trial"]
    if best.transfer.memcpy_share:
        facts.append(f"{memcpy_share(best)} of memcpy")
    if rivals := sum(not _is_clearly_faster(best, each) for each in others):
        facts.append(f"no clear lead over {figures.counted(rivals, 'other')}")
    return Entry(
        WAYS[str(given["direction"])].split()[0].capitalize(),
        f"{given['framework']} {given['path']}{under}: {best.transfer.call}",
        note=f"{'; '.join(facts)}.",
    )


def _is_clearly_faster(best: Result, other: Result) -> bool:
    """By their shares of memcpy if they have intervals: the two were timed at different moments."""
    assert best.transfer is not None
    assert other.transfer is not None
    low = best.transfer.memcpy_share_low or _rate(best).low
    high = other.transfer.memcpy_share_high if best.transfer.memcpy_share_low else _rate(other).high
    return bool(low and high and low > high)


def _advice(changes: list[_Change]) -> Iterator[Statement]:
    """The best of each kind of change, and of those the better first."""
    kinds = [[each for each in changes if each.is_pinning is kind] for kind in (True, False)]
    bests = [max(kind, key=lambda each: each.sure_gain) for kind in kinds if kind]
    bests.sort(key=lambda each: -each.sure_gain)
    for best in bests:
        if not best.helps:
            names = dict.fromkeys(x.name for x in changes if x.is_pinning is best.is_pinning)
            yield f"No clear gain from {' or '.join(names)}. A longer --budget shows smaller ones."
            continue
        lead = "The change that helps most is" if best is bests[0] else "Another that helps is"
        own = [each for each in changes if each.name == best.name]
        text = f"{lead} {best.name}. It makes {what(best.before)} {best.size}{_reach(best, own)}."
        transfer = best.after.transfer
        assert transfer is not None
        if best.is_pinning:
            yield from (f"{text} The time to pin is not counted:", Code([transfer.call]))
        elif line := transfer.allocator_line:
            yield from (f"{text} Put this before your command:", Code([line]))
        else:
            yield text


def _reach(best: _Change, own: list[_Change]) -> str:
    """Why it helps there, and what it does elsewhere."""
    text = ""
    before, after = best.before.page_faults_per_item, best.after.page_faults_per_item
    if before is not None and after is not None and round(after) < before / 2:
        text += f", as page faults fall from {before:,.0f} a call to {after:,.0f}"
    if len(own) > 1:
        text += f". It clearly helps {sum(each.helps for each in own)} of {len(own)} copies"
    if slower := [each for each in own if each.verdict == "slower"]:
        worst = min(slower, key=lambda each: each.speedup.value)
        text += f" and slows {len(slower)}, at worst making {what(worst.before)} {worst.size}"
    return text


def _rate(result: Result) -> Estimate:
    assert result.rate is not None
    return result.rate


def what(result: Result) -> str:
    return " ".join(str(result.settings[key]) for key in ("framework", "path", "direction"))


def megabytes(rate: Estimate) -> str:
    return figures.count(MEGABYTES.of(rate).value)


def memcpy_share(result: Result) -> str:
    """It can pass 100%, so it needs no tenths near there."""
    share = result.transfer.memcpy_share if result.transfer else None
    return "-" if share is None else f"{share:.0%}" if share >= 0.1 else figures.share(share)

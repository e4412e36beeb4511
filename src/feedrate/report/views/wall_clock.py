"""A job's verdict, where its wall clock went, and its ranks."""

from feedrate.model import figures
from feedrate.model.diagnosis import (
    INPUT_BOUND_SHARE,
    Diagnosis,
    RankShare,
    TimeKind,
    TimePart,
    verdict_of,
)
from feedrate.report import charts
from feedrate.report.charts import Bar, BarChart
from feedrate.report.document import Listing, Row, Table, columns, present

_LABELS: dict[TimeKind, str] = {
    "start-up": "start-up",
    "experiments": "feedrate's experiments",
    "steps": "steps",
    "waits": "waits",
    "restarts": "epoch restarts",
    "evaluation": "evaluation",
    "other": "other",
}
_MEANINGS: dict[TimeKind, str] = {
    "start-up": "All until the first training step has ended.",
    "experiments": "What the experiments added to the job's time.",
    "steps": "From a batch's arrival until the loop asks for the next.",
    "waits": "From asking for a batch until it arrives.",
    "restarts": "The wait for the first batch of each epoch.",
    "evaluation": "The steps of a loop that does not train.",
    "other": "The rest, such as a checkpoint between epochs.",
}
_LOST: tuple[TimeKind, ...] = ("waits", "restarts")
# The stall share is of the time without these.
_APART: tuple[TimeKind, ...] = ("start-up", "experiments")
# What fits one screen beside the stages and the findings.
_MOST_LOADERS = 4
_MOST_RANKS = 4
_LEAST_SHARE = 0.005
_COLOURS = {**dict.fromkeys(_LOST, charts.ORANGE), **dict.fromkeys(_APART)}


def headline(diagnosis: Diagnosis) -> str:
    if diagnosis.stall_share is None:
        return "Not observed: no wait for input could be timed."
    name = "Not input-bound"
    if verdict_of(diagnosis.stall_share) == "input-bound":
        name = "May be input-bound" if diagnosis.upper_bound else "Input-bound"
    parts = diagnosis.wall_clock or []
    only_evaluates = _seconds(parts, "evaluation") and not _seconds(parts, "steps")
    job = "evaluation" if only_evaluates else "training"
    return f"{name}: {job} loses {lost(diagnosis)} of its time to data."


def lost(diagnosis: Diagnosis) -> str:
    bound = "at most " if diagnosis.upper_bound else ""
    return bound + figures.or_dash(diagnosis.stall_share, figures.share)


def remarks(diagnosis: Diagnosis) -> list[str]:
    bound = diagnosis.upper_bound and f"That is an upper bound: {diagnosis.upper_bound}."
    return present(_slow_rank(diagnosis.ranks or []), bound, _outside_the_loops(diagnosis))


def tables(diagnosis: Diagnosis) -> list[Table]:
    parts = diagnosis.wall_clock
    found = [_account(parts), _loaders(parts)] if parts else []
    return [*found, _ranks(diagnosis.ranks)] if diagnosis.ranks else found


def chart(diagnosis: Diagnosis) -> BarChart:
    parts = diagnosis.wall_clock or []
    totals = _totals(parts)
    unit = charts.time_unit(max(totals.values(), default=0.0))
    bars = [
        Bar(
            _LABELS[kind],
            charts.exact(seconds / unit.size),
            ", ".join(present(figures.duration(seconds), _share(parts, kind))),
            _MEANINGS[kind],
            _COLOURS.get(kind, charts.BLUE),
        )
        for kind, seconds in totals.items()
    ]
    legend = [(charts.ORANGE, "lost to data"), (charts.BLUE, "the job's own work")]
    caption = _whole_in_words(parts) if parts else ""
    return BarChart("Wall clock", f"time ({unit.name})", bars, caption, legend)


def _seconds(parts: list[TimePart], *kinds: TimeKind) -> float:
    return sum(part.seconds for part in parts if part.kind in kinds)


def _slow_rank(ranks: list[RankShare]) -> str | None:
    shares = {each.rank: each.stall_share for each in ranks if each.stall_share is not None}
    if len(shares) < 2 or verdict_of(max(shares.values())) != "input-bound":
        return None
    slowest, quickest = max(shares, key=shares.__getitem__), min(shares, key=shares.__getitem__)
    if shares[slowest] - shares[quickest] <= INPUT_BOUND_SHARE:
        return f"All {len(shares)} ranks wait about as long. The figures are rank {slowest}'s."
    return (
        f"Rank {slowest} holds the others up, and the figures are its own. "
        f"Rank {quickest} waits for data {figures.share(shares[quickest])} of the time."
    )


def _outside_the_loops(diagnosis: Diagnosis) -> str | None:
    """A long checkpoint, or a notebook's idle time, can hide loops that do wait."""
    parts = diagnosis.wall_clock or []
    looped = _seconds(parts, "steps", "evaluation", *_LOST)
    if diagnosis.verdict != "not-input-bound" or not looped:
        return None
    share = _seconds(parts, *_LOST) / looped
    if verdict_of(share) != "input-bound" or _seconds(parts, "other") < looped:
        return None
    return f"Most of the time passes outside the loops. Inside, they wait {figures.share(share)}."


def _totals(parts: list[TimePart]) -> dict[TimeKind, float]:
    return {kind: seconds for kind in _LABELS if (seconds := _seconds(parts, kind))}


def _counted_seconds(parts: list[TimePart]) -> float:
    return sum(part.seconds for part in parts if part.kind not in _APART)


def _share(parts: list[TimePart], kind: TimeKind) -> str | None:
    if kind in _APART:
        return None
    return figures.share(_seconds(parts, kind) / _counted_seconds(parts))


def _whole_in_words(parts: list[TimePart]) -> str:
    apart = " and ".join(_LABELS[kind] for kind in _totals(parts) if kind in _APART)
    without = f", without {apart}" * bool(apart)
    return f"The shares are of {figures.duration(_counted_seconds(parts))}{without}."


def _account(parts: list[TimePart]) -> Table:
    rows = [
        Row([_LABELS[kind], figures.duration(seconds), _share(parts, kind) or "-"])
        for kind, seconds in _totals(parts).items()
    ]
    return Table(
        "Wall clock",
        columns("wall clock", "time", "share"),
        rows,
        details=[_whole_in_words(parts)],
        summary=_summary(parts),
        is_charted=True,
    )


def _summary(parts: list[TimePart]) -> Listing:
    totals, whole, losses = _totals(parts), _counted_seconds(parts), _losses(parts)
    shares = [
        f"{_LABELS[kind]} {_share(parts, kind)}"
        for kind, seconds in totals.items()
        if kind not in _APART and seconds >= _LEAST_SHARE * whole
    ]
    loaders = [f"{figures.share(lost / whole)} to {name}" for name, lost in losses.items()]
    more = len(loaders) - _MOST_LOADERS
    apart = [
        f"{_LABELS[kind]} {figures.duration(totals[kind])}" for kind in _APART if kind in totals
    ]
    rows = {
        "wall clock": f"{figures.duration(whole)}: {', '.join(shares)}" * bool(shares),
        "lost": ", ".join(loaders[:_MOST_LOADERS]) + f", and less to {more} more" * (more > 0),
        "not counted": ", ".join(apart),
    }
    return Listing("Wall clock", [(label, text) for label, text in rows.items() if text])


def _losses(parts: list[TimePart]) -> dict[str, float]:
    """The seconds lost to each loader, the most first. A lone one's are the verdict."""
    lost: dict[str, float] = {}
    for part in parts:
        if part.kind in _LOST and part.loader and part.seconds:
            lost[part.loader] = lost.get(part.loader, 0.0) + part.seconds
    return dict(sorted(lost.items(), key=lambda each: -each[1])) if len(lost) > 1 else {}


def _loaders(parts: list[TimePart]) -> Table:
    rows = []
    for name, seconds in _losses(parts).items():
        own = [part for part in parts if part.loader == name]
        times = [figures.or_dash(_seconds(own, kind) or None, figures.duration) for kind in _LOST]
        rows.append(Row([name, *times, figures.share(seconds / _counted_seconds(parts))]))
    headers = columns("loader", *map(_LABELS.__getitem__, _LOST), "share")
    return Table("Time lost to each loader", headers, rows, is_detail=True)


def _ranks(ranks: list[RankShare]) -> Table:
    slowest = sorted(ranks, key=lambda each: -(each.stall_share or 0.0))[:_MOST_RANKS]
    rows = [
        Row(
            [
                str(each.rank),
                figures.or_dash(each.stall_share, figures.share),
                figures.or_dash(each.rate, figures.count),
            ],
            is_detail=each not in slowest,
        )
        for each in ranks
    ]
    left_out = f"And {len(ranks) - _MOST_RANKS:,} that wait less."
    return Table("Ranks", columns("rank", "waiting", "records/s"), rows, left_out=left_out)

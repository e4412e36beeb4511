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
from feedrate.report.document import Column, Row, Table, columns, present

_LABELS: dict[TimeKind, str] = {
    "start-up": "start-up",
    "experiments": "feedrate's experiments",
    "steps": "steps",
    "waits": "waits",
    "restarts": "epoch restarts",
    "evaluation": "evaluation",
    "other": "other",
}
_LOST: tuple[TimeKind, ...] = ("waits", "restarts")
# The stall share is of the time without these.
_APART: tuple[TimeKind, ...] = ("start-up", "experiments")
# What fits one screen beside the stages and the findings.
_MOST_LOST_ROWS = 4
_MOST_RANKS = 4
_LEAST_SHARE = 0.005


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
    found = [_account(diagnosis.wall_clock)] if diagnosis.wall_clock else []
    return [*found, _ranks(diagnosis.ranks)] if diagnosis.ranks else found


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


def _account(parts: list[TimePart]) -> Table:
    """Only the time that is lost is given for each loader."""
    whole = sum(part.seconds for part in parts if part.kind not in _APART)
    losses = sorted((part for part in parts if part.kind in _LOST), key=lambda part: -part.seconds)
    is_several = len({part.loader for part in losses}) > 1
    rows, left_out = [], []
    for kind, label in _LABELS.items():
        own = [part for part in losses if part.kind == kind]
        for part in own or [TimePart(kind=kind, seconds=_seconds(parts, kind))]:
            if not part.seconds:
                continue
            share = None if kind in _APART else part.seconds / whole
            is_minor = share is not None and share < _LEAST_SHARE
            is_surplus = part in losses[_MOST_LOST_ROWS:]
            left_out += [share] if share and is_surplus else []
            cells = [label, figures.duration(part.seconds), figures.or_dash(share, figures.share)]
            cells += [part.loader or ""] * is_several
            is_the_answer = part in losses[:1]
            rows.append(Row(cells, is_detail=(is_minor or is_surplus) and not is_the_answer))
    headers = columns("wall clock", "time", "share") + [Column("loader", "text")] * is_several
    more = f"Other waits take {figures.share(sum(left_out))}." * (sum(left_out) >= _LEAST_SHARE)
    return Table("Wall clock", headers, rows, left_out=more)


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

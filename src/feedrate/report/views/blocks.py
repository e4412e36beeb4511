"""The evidence for a job's verdict and its proofs: each pair of blocks of the job's own steps."""

from collections.abc import Iterator
from dataclasses import dataclass

from feedrate.model import figures
from feedrate.model.comparison import Comparison
from feedrate.model.diagnosis import Block
from feedrate.model.run import Run
from feedrate.report import charts
from feedrate.report.charts import Bar, BarChart
from feedrate.report.document import Row, Table, columns
from feedrate.report.views import cases

# A chart of more would be longer than a screen. The table then has them all.
_MOST_CHARTED_PAIRS = 10
_OWN = "own loader"
_LEGEND = ((charts.BLUE, "the step"), (charts.ORANGE, "waiting for its batch"))


@dataclass(frozen=True)
class _Pair:
    own: Block
    other: Block
    # Both, in the order in which they ran.
    blocks: list[Block]

    @property
    def gain(self) -> str:
        return f"{figures.count(self.own.seconds / self.other.seconds)}x"


@dataclass(frozen=True)
class _Experiment:
    """All pairs of one candidate, or of the ceiling."""

    title: str
    pairs: list[_Pair]
    outcome: str


def bar_charts(run: Run) -> Iterator[BarChart]:
    for experiment in _experiments(run):
        pairs = experiment.pairs[:_MOST_CHARTED_PAIRS]
        unit = charts.time_unit(max(block.seconds for pair in pairs for block in pair.blocks))
        bars = [_bar(n, pair, b, unit) for n, pair in enumerate(pairs, 1) for b in pair.blocks]
        cut = f" These are the first {len(pairs)} pairs." * (len(pairs) < len(experiment.pairs))
        axis = f"time for one step ({unit.name})"
        yield BarChart(experiment.title, axis, bars, experiment.outcome + cut, _LEGEND)


def tables(run: Run) -> Iterator[Table]:
    for experiment in _experiments(run):
        headers = columns("pair", _OWN, experiment.pairs[0].other.name, "speed-up")
        rows = [
            Row([str(number), _step(pair.own), _step(pair.other), pair.gain])
            for number, pair in enumerate(experiment.pairs, 1)
        ]
        yield Table(
            experiment.title,
            headers,
            rows,
            [experiment.outcome],
            is_detail=True,
            is_charted=len(rows) <= _MOST_CHARTED_PAIRS,
        )


def _experiments(run: Run) -> Iterator[_Experiment]:
    """The proofs, and then the verdict."""
    assert run.diagnosis is not None
    blocks = run.diagnosis.blocks or []
    for comparison in run.comparisons or ():
        if pairs := _pairs(blocks, comparison.candidate):
            yield _of_a_fix(run, comparison, pairs)
    ceiling = next((each for each in blocks if each.kind == "ceiling"), None)
    if ceiling and run.results and (pairs := _pairs(blocks, ceiling.name)):
        outcome = (
            "With free data, each batch has been read ahead, and the loop waits for nothing. "
            f"Against that, this loop alone loses {cases.waiting(run.results[0])} of its time."
        )
        yield _Experiment("Blocks of steps behind the verdict", pairs, outcome)


def _pairs(blocks: list[Block], name: str) -> list[_Pair]:
    own = {each.round: each for each in blocks if each.kind == "own"}
    others = [each for each in blocks if each.kind != "own" and each.name == name]
    return [
        _Pair(own[each.round], each, sorted([own[each.round], each], key=blocks.index))
        for each in others
        if each.round in own
    ]


def _of_a_fix(run: Run, comparison: Comparison, pairs: list[_Pair]) -> _Experiment:
    assert run.diagnosis is not None
    name, speedup = comparison.candidate, comparison.speedup
    settings = next((each.settings for each in run.results or () if each.name == name), None)
    proofs = (each.proof for each in run.diagnosis.findings if each.settings == settings)
    proof = next(filter(None, proofs), None)
    outcome = "The job's own loader and the fix took turns."
    if speedup:
        outcome += (
            f" Over {figures.counted(len(pairs), 'pair')}, these steps ran "
            f"{cases.gain(speedup, ' as fast')}."
        )
    if proof and speedup and (whole := cases.gain(proof.speedup)) != cases.gain(speedup):
        outcome += f" They are only a part of the job, which as a whole gains {whole}."
    title = f"Blocks of steps behind the proof of {name}"
    return _Experiment(title if proof else f"Blocks of steps with {name}, unproven", pairs, outcome)


def _step(block: Block) -> str:
    return figures.duration(block.seconds)


def _bar(number: int, pair: _Pair, block: Block, unit: charts.Unit) -> Bar:
    is_own = block is pair.own
    whole, wait = block.seconds / unit.size, block.wait_seconds / unit.size
    return Bar(
        f"pair {number}: {_OWN if is_own else block.name}",
        charts.exact(whole),
        _step(block) if is_own else f"{_step(block)}, {pair.gain} as fast",
        f"The mean of {figures.counted(block.steps, 'step')}. Each waited "
        f"{figures.duration(block.wait_seconds)}, with its part of an epoch's restart.",
        parts=[(charts.BLUE, whole - wait), (charts.ORANGE, wait)],
        begins_group=block is pair.blocks[0],
    )

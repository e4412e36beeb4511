"""`compare --commands` on made-up jobs, whose true speed-up is known."""

import itertools

import numpy as np
import pytest

from feedrate.agent.record_check.digest import Digest, EpochDigest
from feedrate.comparison import records
from feedrate.comparison.command_run import Command, CommandRun, Place
from feedrate.comparison.commands import CommandPairs
from feedrate.comparison.job_rate import Arrivals
from feedrate.jobs.track import Facts
from feedrate.timing.observer import Observer
from feedrate.timing.pair_goal import PairGoal

IDS = np.arange(100)


def digest(*columns, batch=10, whole=True, second=None):
    def epoch(parts):
        rows = np.column_stack(parts).astype(np.uint32)
        return EpochDigest(rows.tobytes(), -(-len(rows) // batch), whole)

    return Digest(len(columns), [epoch(each) for each in (columns, second) if each], "")


class Jobs:
    """Each is the gap before its nth item, its items in an epoch, and its items in all."""

    def __init__(self, old, new, cold_seconds=0.0):
        self.jobs, self.order = {"old": old, "new": new}, []
        self.cold_seconds, self.cached_items = cold_seconds, 0
        self.startup_seconds = 1.0

    def __call__(self, command, order, _output):
        gap, epoch, total = self.jobs[command.name]
        numbers = np.arange(total or 20_000)
        gaps = gap(numbers) + self.cold_seconds * (numbers >= self.cached_items)
        seconds = gaps.cumsum() - gaps[0]
        for items in range(2, len(numbers) + 1):
            run = Arrivals(
                seconds=seconds[:items],
                records=8.0 * (numbers[:items] + 1),
                epoch_records=8 * epoch if epoch and items >= epoch else None,
            )
            if order.is_enough(run) or seconds[items - 1] > order.most_seconds:
                break
        self.cached_items = max(self.cached_items, items)
        self.order += [command.name] * (not order.wants_records)
        return CommandRun(
            arrivals=run,
            place=Place(0, 1),
            loader="loader",
            facts=Facts(kind="", lines=(), pid=0, began_at=0),
            startup_seconds=self.startup_seconds,
            spent_seconds=float(run.seconds[-1]),
            ended_by_itself=items == total,
            digest=digest(IDS),
        )

    def compared(self, budget_seconds=120.0, is_firm=False):
        commands = [Command(name, "", {}) for name in self.jobs]
        pairs = CommandPairs(commands, PairGoal(budget_seconds), is_firm, Observer(), self)
        pairs.run()
        self.results, found = pairs.outcome()
        return found


def job(step, pause=0.0, every=1, epoch=None, total=None):
    return lambda n: step + pause * (n % every == 0), epoch, total


def codes(found):
    return [each.code for each in found.warnings]


@pytest.mark.parametrize(
    ("old", "new", "truth", "warned"),
    [
        (job(0.02, 0, 50, 50), job(0.01, 0.5, 50, 50), 1.0, []),
        (job(0.02, 1, 50, 50), job(0.02, 0, 50, 50), 2.0, []),
        (job(0.02, 1, 50, 50, 100), job(0.02, 0, 50, 50, 100), 2.0, []),
        (job(0.1, 1, 150, 150), job(0.01, 1, 150, 150), 6.4, []),
        (job(0.01, 0.33, 7), job(0.02), (0.01 + 0.33 / 7) / 0.02, ["no-epoch"]),
        (job(10.0), job(1.0, 16, 4), 2.0, ["no-epoch"]),
    ],
    ids=["moved", "validation", "ends", "only-one-ends-an-epoch", "clumps", "long-steps"],
)
def test_the_speed_up_is_that_of_the_whole_wall_clock(old, new, truth, warned):
    jobs = Jobs(old, new)
    found = jobs.compared()
    assert found.speedup.value == pytest.approx(truth, rel=0.005)
    assert found.speedup.low < truth < found.speedup.high
    assert codes(found) == warned
    assert sorted(jobs.order[:4:2]) == sorted(jobs.order[4:8:2]) == ["new", "old"]


def test_a_cache_that_the_first_runs_fill_favours_neither_side():
    found = Jobs(job(0.01), job(0.01), cold_seconds=0.05).compared()
    assert (found.verdict, found.speedup.value) == ("same", pytest.approx(1))


def test_a_cache_that_each_run_fills_in_its_first_epoch_has_paid_off():
    cached = (lambda n: np.where(n < 50, 0.05, 0.01), 50, None)
    assert Jobs(job(0.05, epoch=50), cached).compared().speedup.value == pytest.approx(5)


def test_the_budget_that_would_settle_it_allows_for_long_start_ups():
    def more_seconds(startup_seconds):
        steps = itertools.cycle([0.010, 0.011, 0.012])
        jobs = Jobs(job(0.0125), (lambda n: np.full(len(n), next(steps)), None, None))
        jobs.startup_seconds = startup_seconds
        return jobs.compared(budget_seconds=3, is_firm=True).more_seconds

    assert more_seconds(100) > 10 * more_seconds(0.01)


def test_a_pause_that_came_once_widens_the_interval():
    found = Jobs(job(0.01, 3, 700), job(0.01)).compared()
    assert found.speedup.low < 1 + 3 / 7 < found.speedup.high
    assert "rare-pause" in codes(found)


def test_a_budget_that_was_given_holds_and_the_default_gives_way():
    jobs = Jobs(job(10.0), job(5.0))
    found = jobs.compared(60, is_firm=True)
    assert (found.speedup, found.verdict) == (None, "inconclusive")
    assert found.more_seconds > 0
    assert "The budget ended" in jobs.results[0].reason
    assert Jobs(job(10.0), job(5.0)).compared(60).verdict == "faster"


def test_a_job_of_a_few_items_gets_no_rate():
    jobs = Jobs(job(0.01, total=4), job(0.01))
    assert jobs.compared().speedup is None
    assert "4 training items" in jobs.results[0].reason


RANDOM = np.random.default_rng(0)


def noise():
    return RANDOM.integers(2**31, size=100)


def shuffled(count=100, among=100):
    return RANDOM.permutation(among)[:count]


def plain(**how):
    return lambda: digest(IDS, IDS % 3, **how)


SEEDED = [noise() for _ in range(4)]
CASES = {
    "same": (plain(), plain(), "identical", "one epoch of 100"),
    "batch size": (plain(), plain(batch=25), "identical", "100"),
    "drop_last": (lambda: digest(IDS), lambda: digest(IDS[:96], batch=16), "identical", "96"),
    "start": (plain(whole=False), plain(whole=False), "identical", "the first 100"),
    "shuffle": (lambda: digest(shuffled()), lambda: digest(shuffled()), "reordered", "100"),
    "shuffle and drop_last": (
        *[lambda: digest(shuffled(100, 109))] * 2,
        "reordered",
        "but for a last batch",
    ),
    "altered": (plain(), lambda: digest(IDS + 100, IDS % 3), "different", "part 1 of 2"),
    "one altered": (plain(), lambda: digest(IDS + 100 * (IDS == 5), IDS % 3), "different", "1 of"),
    "altered start": (
        plain(whole=False),
        lambda: digest(IDS + 100, IDS % 3, whole=False),
        "different",
        "part 1 of 2",
    ),
    "mislabelled": (plain(), lambda: digest(IDS, IDS[::-1] % 3), "different", "put together"),
    "lost": (lambda: digest(IDS), lambda: digest(IDS[:90]), "different", "100 in the baseline"),
    "repeated": (lambda: digest(IDS), lambda: digest(IDS.repeat(2)), "different", "2 times"),
    "repeated start": (
        lambda: digest(shuffled(100, 10**4), whole=False),
        lambda: digest(shuffled(50, 10**4).repeat(2), whole=False),
        "different",
        "2 times",
    ),
    "other parts": (plain(), lambda: digest(IDS), "different", "parts"),
    "altered beside augmentation": (
        lambda: digest(noise(), IDS),
        lambda: digest(noise(), IDS + 100),
        "different",
        "part 2 of 2",
    ),
    "augmented": (*[lambda: digest(noise(), IDS)] * 2, "not-checked", "the rest are the same"),
    "seeded augmentation": (
        lambda: digest(SEEDED[0], IDS, second=(SEEDED[1], IDS)),
        lambda: digest(SEEDED[2], IDS, second=(SEEDED[3], IDS)),
        "not-checked",
        "the rest are the same",
    ),
    "long shuffle": (
        *[lambda: digest(ids := shuffled(100, 10**4), ids % 3, whole=False)] * 2,
        "not-checked",
        "too long",
    ),
    "another seed": (
        lambda: digest(SEEDED[0], whole=False),
        lambda: digest(SEEDED[1], whole=False),
        "not-checked",
        "too long",
    ),
    "padding": (plain(), lambda: digest(IDS + 100, IDS % 3, batch=50), "not-checked", "padding"),
    "opaque": (plain(), lambda: Digest(1, [], "", opaque="Lock"), "not-checked", "Lock"),
}


@pytest.mark.parametrize("case", CASES)
def test_records_differ_only_where_each_side_agrees_with_itself(case):
    old, new, outcome, said = CASES[case]
    found = records.judge([old(), new()], lambda: [old(), new()]).records
    assert found.outcome == outcome
    assert said in found.reason

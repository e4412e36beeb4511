"""A sweep gives no rate to a case whose settings have harmed the records."""

import itertools
import random
import threading

import pytest
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import feedrate
from feedrate.agent.case import Case
from feedrate.agent.loaders import pipeline
from feedrate.agent.trial.sources import LiveSource
from feedrate.diagnosis import swept_records
from feedrate.diagnosis.swept_records import SweptRecords
from feedrate.model.result import Estimate, Result
from feedrate.runners.inline import InlineRunner
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import mark_best


class Stream(IterableDataset):
    def __init__(self, length=24, is_sharded=False):
        self.length, self.is_sharded = length, is_sharded

    def __iter__(self):
        info = get_worker_info() if self.is_sharded else None
        return iter(range(info.id, self.length, info.num_workers) if info else range(self.length))


class Noise(IterableDataset):
    def __iter__(self):
        return (random.SystemRandom().random() for _ in itertools.count())


class NeedsAWorker(Stream):
    def __iter__(self):
        assert get_worker_info()
        return super().__iter__()


def loader(length=24, is_sharded=False, readers=0):
    return DataLoader(Stream(length, is_sharded), batch_size=4, num_workers=readers)


def outcomes(source, *settings, is_run=True):
    """Each case is given as faster than the one before."""
    cases = [Case(str(each), LiveSource(None), each) for each in settings]
    results = [
        Result(name=case.name, settings=case.settings, status="ok", rate=Estimate(n, n, n))
        for n, case in enumerate(cases, 1)
    ]
    runner = InlineRunner(lambda case: pipeline.build(source, {}, case))
    records = SweptRecords(cases, 600.0, runner, Observer(), is_isolated=False)
    if is_run:
        records.run(results)
    return [
        "best" if each.best else each.warnings[0].code if each.warnings else each.status
        for each in mark_best(records.applied(results))
    ]


@pytest.fixture(autouse=True)
def short_starts(monkeypatch):
    monkeypatch.setattr("feedrate.diagnosis.record_check.PREFIX_SHARE", 0.0)


@pytest.mark.parametrize("length", [12, 10**9])
def test_workers_that_repeat_the_records_fail_although_no_case_is_sound(length):
    cases = [{"length": length, "num_workers": count} for count in (2, 3)]
    assert outcomes(loader, *cases) == ["failed", "failed"]


def test_workers_are_found_behind_an_argument_of_any_name():
    assert outcomes(loader, {"readers": 0}, {"readers": 2}) == ["ok", "failed"]


def test_a_pipeline_that_cannot_do_without_workers_is_compared_with_one():
    assert outcomes(DataLoader(NeedsAWorker(), batch_size=4), {"num_workers": 2}) == ["failed"]


def test_settings_that_are_meant_to_change_the_data_are_swept_beside_the_workers():
    sound = {"is_sharded": True, "num_workers": 2}
    cases = sound | {"batch_size": 2, "length": 10**9}, sound | {"batch_size": 3, "length": 6}
    assert outcomes(loader, *cases) == ["ok", "best"]


def test_an_argument_is_the_functions_own_even_if_it_is_named_like_a_setting():
    assert outcomes(lambda cache: range(cache), {"cache": 2}, {"cache": 3}) == ["ok", "best"]


def test_a_cache_of_random_records_fails():
    class Drawn:
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return random.random()

    assert outcomes(DataLoader(Drawn()), {"cache": False}, {"cache": True}) == ["ok", "failed"]


def test_a_case_that_was_not_checked_says_so_and_is_not_best():
    cases, unchecked = [{"num_workers": 0}, {"num_workers": 2}], swept_records.NOT_CHECKED
    assert outcomes(DataLoader(Noise()), *cases) == ["ok", unchecked]
    assert outcomes(loader, *cases, is_run=False) == [unchecked, unchecked]


def test_measure_gives_a_rate_only_to_the_case_that_has_each_record_once(one_trial):
    source, state = loader(), random.getstate()
    source.lock = threading.Lock()  # which keeps the trials in this process, where torch is loaded
    run = feedrate.measure(source, settings={"num_workers": [0, 2]}, epochs=1, budget=600)
    sound, repeating = run.results
    assert sound.rate is not None
    assert (repeating.status, repeating.rate, repeating.best) == ("failed", None, False)
    assert "records come more than once" in repeating.reason
    assert random.getstate() == state

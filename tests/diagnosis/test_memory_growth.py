"""Memory that grows at first is reported only if it goes on, and first only if it matters."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest

from feedrate.agent.case import Case
from feedrate.agent.loaders.filling_buffers import filling_records
from feedrate.agent.profiler.growth_task import Growth, GrowthTask, Reading, Trend, trends
from feedrate.agent.trial.sources import NamedSource
from feedrate.diagnosis.candidates import ranked
from feedrate.diagnosis.causes import memory_growth
from feedrate.diagnosis.causes.table import candidates_in
from feedrate.diagnosis.follow_ups import with_growth
from feedrate.diagnosis.trials import Trials
from feedrate.runners.local import LocalRunner
from feedrate.runners.runner import ask
from feedrate.timing.observer import Observer
from tests.diagnosis.made_up import evidence, profile, stage

MB = 10**6
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows private memory")


def growing(pace=2e5, epoch_records=10_000, slow=None, **growth):
    found = profile(slow or stage(cpu=1e-2, gil=1.0), growth_bytes_per_record=pace)
    seen = Growth(records=4000, **growth) if growth else None
    return evidence(found, result={"epoch_records": epoch_records}, growth=seen)


def causes(found):
    return [each.cause for each in ranked(candidates_in(found, is_tuning=True))]


def test_growth_that_has_slowed_to_settling_is_no_finding():
    assert "memory-growth" not in causes(growing(epochs=0))
    assert "memory-growth" not in causes(growing(kept=Trend(900, 2000)))


def test_a_leak_comes_first_only_if_it_threatens_the_run():
    leak = Trend(2e5, 2000)
    assert causes(growing(kept=leak))[-1] == "memory-growth" != causes(growing(kept=leak))[0]
    assert causes(growing(epoch_records=10**6, kept=leak))[0] == "memory-growth"
    outliving = memory_growth.candidate(growing(kept=leak, epochs=2))
    assert outliving.share == memory_growth.SHARE
    assert "72.0 GB in an hour" in outliving.evidence


def test_copied_pages_come_first_where_copying_them_is_the_work():
    faulting = stage(cpu=1e-4, gil=1.0, system_seconds=8e-5, page_faults_per_record=10)
    found = growing(slow=faulting, copied=Trend(41_000, 2000))
    assert causes(found)[0] == "memory-growth"
    assert "flat arrays" in memory_growth.candidate(found).advice


def test_a_buffer_counts_only_if_it_would_not_fit():
    filling = {"epoch_records": 10**6, "kept": Trend(2e5, 2000)}
    assert memory_growth.candidate(growing(buffer_records=5000, **filling)) is None
    too_big = memory_growth.candidate(growing(buffer_records=10**5, **filling))
    assert "20.0 GB in its shuffle buffer" in too_big.evidence
    assert memory_growth.candidate(growing(buffer_records=100, **filling))


def test_what_workers_free_with_each_epoch_counts_only_if_it_is_much():
    trend = Trend(2e5, 2000)
    assert memory_growth.candidate(growing(epoch_records=2000, with_workers=trend)) is None
    assert memory_growth.candidate(growing(epoch_records=10**5, with_workers=trend))


def test_without_a_trial_only_growth_that_is_large_and_a_threat_is_named():
    assert memory_growth.candidate(growing(epoch_records=10**6)) is None
    assert memory_growth.candidate(growing(pace=1e6, epoch_records=2000)) is None
    assert memory_growth.candidate(growing(pace=1e6, epoch_records=10**6))


@pytest.mark.parametrize(
    ("sizes", "kept", "with_workers"),
    [
        (lambda n: {1: n * MB}, MB, MB),
        (lambda n: {1: min(n, 60) * MB}, None, None),
        (lambda n: {1: (100 + 30 * (n % 3)) * MB}, None, None),
        (lambda n: {1: MB, 2 + n // 25: n % 25 * MB}, None, MB),
        (lambda n: {1: n * MB, 2 + n // 2: MB}, MB, None),
    ],
    ids=["leak", "buffer", "passing", "in restarted workers", "beside short-lived workers"],
)
def test_a_trend_is_one_that_lasts(sizes, kept, with_workers):
    found = trends([Reading(n, sizes(n)) for n in range(100)])
    assert [each and each.bytes_per_record for each in found] == [kept, with_workers]


@pytest.mark.parametrize(("most", "kept"), [(80, None), (100, MB)], ids=["full cache", "leak"])
def test_no_trend_is_taken_across_the_first_epochs_end(most, kept):
    found = trends([Reading(n, {1: min(n, most) * MB}, n // 80) for n in range(100)])
    assert [each and each.bytes_per_record for each in found] == [kept, kept]


def test_a_small_cache_that_is_filling_is_no_finding():
    assert memory_growth.candidate(growing(epoch_records=3200, kept=Trend(5e4, 2000))) is None


def test_workers_copy_no_more_than_they_share():
    found = growing(epoch_records=10**6, copied=Trend(41_000, 2000), shared_bytes=500 * MB)
    found = memory_growth.candidate(found)
    assert found.evidence.endswith("It stops once all are copied, at 500 MB or less.")
    assert found.share < memory_growth.SHARE


PIPELINES = """
import time

def kept(most=10**9):
    held = []
    while True:
        held.append(b"x" * (1 << 18))
        del held[:-most]
        time.sleep(0.004)
        yield 1

def buffered():
    return kept(4)

def copied():
    from torch.utils.data import DataLoader

    texts = [b"%08d" % number * 500 for number in range(16_000)]
    return DataLoader(texts, 250, num_workers=1, collate_fn=len, multiprocessing_context="fork")
"""


@pytest.fixture
def case(tmp_path):
    path = Path(tmp_path, "pipelines.py")
    path.write_text(PIPELINES)
    return lambda name: Case(name, NamedSource(str(path), name, is_file=True))


@on_linux
@pytest.mark.parametrize(("name", "is_found"), [("kept", True), ("buffered", False)])
def test_a_trial_tells_a_leak_from_a_buffer(case, name, is_found):
    with LocalRunner() as runner:
        found = with_growth(growing(), Trials(case(name), 20.0, runner, Observer()))
    assert found.growth
    assert bool(memory_growth.candidate(found)) == is_found


def test_no_trial_is_run_without_growth():
    steady = growing(pace=100)
    assert with_growth(steady, trials=None) is steady


def test_a_trial_that_fails_leaves_a_note(case):
    with LocalRunner() as runner:
        failing = replace(case("kept"), settings={"most": "many"})
        found = with_growth(growing(), Trials(failing, 20.0, runner, Observer()))
    assert "whether that goes on is unknown: TypeError" in found.profile.blind_spots[0]


@on_linux
def test_a_forked_worker_is_seen_to_copy_a_list(case):
    pytest.importorskip("torch")
    with LocalRunner() as runner:
        batches = replace(case("copied"), records_per_item=250)
        growth = ask(runner, batches, GrowthTask(3.0, least_records=16_000), 200)
    assert growth.copied.bytes_per_record == pytest.approx(4000, rel=0.5)
    assert growth.shared_bytes >= 16_000 * 4000 / 2


def test_webdatasets_buffers_are_read_off_it():
    webdataset = pytest.importorskip("webdataset")
    dataset = webdataset.WebDataset("a.tar", shardshuffle=False).shuffle(5000).batched(8)
    loader = webdataset.WebLoader(dataset, batch_size=None).unbatched().shuffle(300)
    assert (filling_records(loader), filling_records([1])) == (5300, 0)

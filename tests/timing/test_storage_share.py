"""The share of a dataset's bytes that came from storage, from made-up counters on a fake clock."""

import pytest

from feedrate.agent.case import Case, LocalFiles, Rank
from feedrate.agent.loaders import pipeline
from feedrate.agent.trial.sources import LiveSource
from feedrate.runners.inline import InlineRunner
from feedrate.runners.resources import Readings, Usage
from feedrate.timing import caches
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.repetition import Repetition
from tests.timing.fakes import FakeTime

# A thousand records a second, of a thousand bytes each.
PER_SECOND = 10**6


def series(records, goal):
    time = FakeTime()

    def make():
        for index in range(records):
            time.sleep(0.001)
            yield index

    runner = InlineRunner(lambda case: pipeline.build(make, {}, case), time.clock)
    return Repetition(Case("case", LiveSource(None)), goal, runner, Observer())


def share(records, fetched, asked, piped=0.0, ranks=1, uncounted=None):
    """The counters rise by these multiples of the dataset's bytes."""
    trials = series(records, Goal(5.0))
    trials.run_trial()
    (recording,) = trials.recordings
    began, seconds = recording.timeline.latest.origin_seconds, recording.timeline.seconds
    disk, read, written = (
        Readings([began, began + seconds], [0, each * PER_SECOND * seconds])
        for each in (fetched, asked, piped)
    )
    recording.usage = Usage(disk_bytes=disk, asked_bytes=read, written_bytes=written)
    files = LocalFiles(1000 * records * ranks, uncounted=uncounted)
    case = Case("case", None, files=files, rank=Rank(0, ranks, 0))
    return caches.storage_share(case, [(recording, recording.sustained())])


@pytest.mark.parametrize("records", [100, 10**6])
@pytest.mark.parametrize("fetched", [0.0, 0.5, 1.0])
def test_what_workers_pipe_to_each_other_is_no_read_of_the_dataset(records, fetched):
    assert share(records, fetched, asked=31, piped=30) == pytest.approx(fetched, abs=0.01)


@pytest.mark.parametrize("fetched", [0.01, 0.5, 1.0])
def test_a_reader_that_maps_its_files_is_judged_by_their_size(fetched):
    assert share(100, fetched, asked=0.001, ranks=4) == pytest.approx(fetched, abs=0.01)


def test_where_reads_are_not_counted_seeing_none_shows_nothing():
    assert share(100, 0.0, asked=1, uncounted="FUSE") is None


@pytest.mark.parametrize("records", [100, 10**6])
def test_trials_leave_what_is_kept_of_the_budget(records):
    trials = series(records, Goal(20.0, half_width_share=0.0, kept_seconds=4.0))
    while not trials.done:
        trials.run_trial()
    assert 14 < trials.spent_seconds <= 16
    assert trials.trial_count >= 5

"""The share of a dataset's bytes that came from storage, from made-up counters on a fake clock."""

import numpy as np
import pytest

from feedrate.agent.case import Case, LocalFiles, Rank
from feedrate.agent.loaders import pipeline
from feedrate.agent.timeline.marks import Length
from feedrate.agent.trial.sources import LiveSource
from feedrate.runners.inline import InlineRunner
from feedrate.runners.resources import Readings, Usage
from feedrate.timing import caches, reducer
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.repetition import Repetition
from tests.timing.fakes import FakeTime

# A thousand records a second, of a thousand bytes each.
PER_SECOND = 10**6


def series(records, goal, start_seconds=0.0):
    time, starts = FakeTime(), iter([start_seconds])

    def make():
        time.sleep(next(starts, 0.0))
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


def dropped_before_each_epoch(length, phase_seconds):
    """Each epoch of 0.3 s is fetched in its first 20 ms, and the counters are read every 85 ms."""
    goal = Goal(100.0, length=length)
    trials = series(300, goal, start_seconds=0.2)
    trials.run_trial()
    (recording,) = trials.recordings
    began, seconds = recording.timeline.latest.origin_seconds, recording.timeline.seconds
    at = np.array([0.0, *np.arange(phase_seconds, seconds, 0.085), seconds])
    epochs, into_seconds = np.divmod(np.maximum(at - 0.2001, 0), 0.3)
    fetched = 0.3 * PER_SECOND * (epochs + np.minimum(into_seconds / 0.02, 1))
    # Before that, the set-up has fetched a library.
    disk = Readings([began - 1, *began + at], [0, *10**8 + fetched])
    recording.usage = Usage(disk_bytes=disk, asked_bytes=disk, written_bytes=Readings([began], [0]))
    recording.usage.began_at = began
    files = LocalFiles(300_000, evicted=(("file", 300_000),))
    return reducer.summarise(Case("case", None, files=files), [recording], goal, [])


@pytest.mark.parametrize("phase_ms", range(1, 85, 12))
def test_an_epoch_that_is_fetched_in_one_burst_counts_whenever_the_counters_are_read(phase_ms):
    result = dropped_before_each_epoch(Length(epochs=2), phase_ms / 1000)
    assert result.cache == "cold"
    assert result.disk_bytes_per_second == pytest.approx(PER_SECOND, rel=0.01)


def test_what_is_fetched_for_an_epoch_that_does_not_end_is_left_out():
    result = dropped_before_each_epoch(Length(items=750), 0.034)
    assert result.disk_bytes_per_second == pytest.approx(PER_SECOND, rel=0.01)

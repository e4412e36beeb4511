"""How far ahead of a reader the files are dropped, with a made-up reader and clock."""

import pytest

from feedrate.agent.case import Case, LocalFiles, Rank
from feedrate.datasets import eviction
from feedrate.datasets.eviction import FIRST_BYTES, FIRST_SPANS, PIECE_BYTES, Evictor, ReadOrder

TICK_SECONDS = 0.25


class Trial:
    def __init__(self, monkeypatch, files, file_bytes, rank=None, **settings):
        self.seconds = self.read_bytes = 0
        self.dropped, self.drops = [], 0
        # How long a drop takes, and what the readers get done meanwhile.
        self.drop_seconds = self.queued_bytes = 0
        listed = tuple((f"{number:07}", file_bytes) for number in range(files))
        order = ReadOrder(Case("case", None, settings, rank=rank), listed, (), None)
        local = LocalFiles(files * file_bytes, evicted=listed)
        self.evictor = Evictor(order, local, lambda: self.read_bytes, lambda: self.seconds)
        monkeypatch.setattr(eviction, "drop", self._drop)
        monkeypatch.setattr(eviction.procfs, "read_bytes", lambda _: 0)
        self.evictor.before_epoch()

    def _drop(self, spans):
        self.dropped += spans
        self.drops += 1
        self.seconds += self.drop_seconds
        self.read_bytes += self.queued_bytes

    @property
    def dropped_bytes(self):
        return sum(span.size_bytes for span in self.dropped)

    def tick(self, bytes_per_second):
        self.seconds += TICK_SECONDS
        self.read_bytes += bytes_per_second * TICK_SECONDS
        assert self.read_bytes <= self.dropped_bytes, "it read what was not dropped"
        return self.evictor.between_ticks(TICK_SECONDS)


@pytest.mark.parametrize(("files", "file_bytes"), [(1, 500 << 30), (5000, 100 << 20)])
@pytest.mark.parametrize("bytes_per_second", [10**7, 10**9])
def test_of_hundreds_of_gigabytes_about_what_is_read_is_dropped(
    monkeypatch, files, file_bytes, bytes_per_second
):
    trial = Trial(monkeypatch, files, file_bytes, workers=2)
    for _ in range(40):
        trial.tick(bytes_per_second)
    assert trial.dropped_bytes < max(2 * trial.read_bytes, FIRST_BYTES) + 3 * PIECE_BYTES
    assert trial.drops < 8


def test_of_a_million_pictures_few_are_opened(monkeypatch):
    trial = Trial(monkeypatch, 1_000_000, 16_384)
    assert len(trial.dropped) == FIRST_SPANS
    for _ in range(8):
        trial.tick(5000 * 16_384)
    assert len(trial.dropped) <= 20_001


def test_each_of_a_frameworks_workers_finds_its_own_file_dropped(monkeypatch):
    trial = Trial(monkeypatch, 8, 50 << 30, engine="torch", workers=4)
    assert sorted({int(span.path) for span in trial.dropped}) == [0, 1, 2, 3]
    assert trial.dropped_bytes == 4 * FIRST_BYTES


def test_a_rank_drops_only_its_own_files(monkeypatch):
    trial = Trial(monkeypatch, 8, 1 << 20, rank=Rank(1, 4, 0))
    assert [int(span.path) for span in trial.dropped] == [1, 5]


@pytest.mark.parametrize(("ticks", "next_bytes"), [(2, FIRST_BYTES), (16, 4 * FIRST_BYTES)])
def test_all_is_dropped_only_after_an_epoch_that_read_it_all(monkeypatch, ticks, next_bytes):
    trial = Trial(monkeypatch, 4, FIRST_BYTES)
    for _ in range(ticks):
        trial.tick(FIRST_BYTES)
    trial.dropped.clear()
    trial.evictor.before_epoch()
    assert trial.dropped_bytes == next_bytes


def test_the_clock_runs_for_as_long_as_the_readers_go_on_during_a_drop(monkeypatch):
    trial = Trial(monkeypatch, 1, 500 << 30)
    trial.drop_seconds, trial.queued_bytes = 0.1, 3 * 10**7
    assert trial.tick(10**9) == pytest.approx(0.07)

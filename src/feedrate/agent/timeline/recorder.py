"""Turn the timing loop's raw clock readings into chunks of marks."""

from typing import TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from feedrate.timing import timeline as columns
from feedrate.timing.timeline import POINT_COLUMNS, SAMPLE_COLUMNS, Floats, thin_points, thin_waits

Indices: TypeAlias = NDArray[np.intp]

# A block with more items than this keeps only some of their marks and waits.
KEPT_PER_BLOCK = 512
CELLS_PER_BLOCK = 64
CELLS_PER_CHUNK = 256
WAITS_PER_CHUNK = 1024
RESTARTS_PER_CHUNK = 16
# So that memory does not depend on how many blocks a tick holds.
BLOCKS_HELD = 12


class Block:
    """Clock readings, in plain lists, which are the cheapest thing to append to."""

    def __init__(self) -> None:
        # When each item had arrived, and its records unless they are constant.
        self.arrivals: list[float] = []
        self.counts: list[int] = []
        # Most items are asked for as the one before arrives. These are the others.
        self.asked_index: list[int] = []
        self.asked_at: list[float] = []
        # Each epoch's end: the items of this block before it, and when the next was asked for.
        self.end_index: list[int] = []
        self.end_at: list[float] = []


class Recorder:
    def __init__(self, origin: float) -> None:
        self.origin = origin
        self._total = np.zeros(POINT_COLUMNS)
        self._opening = True
        self._random = np.random.default_rng(0)
        self._marks: list[Floats] = []
        self._ends: list[Floats] = []
        self._waits: list[Floats] = []
        self._restarts: list[float] = []

    def add(self, block: Block, records_each: int | None) -> None:
        count = len(block.arrivals)
        end_index = np.array(block.end_index, dtype=np.intp)
        if count == 0:
            self._add_ends(block, np.tile(self._total, (len(end_index), 1)))
            return
        arrivals = _as_array(block.arrivals)
        asked_index = np.array(block.asked_index, dtype=np.intp)
        asked_at = np.array(block.asked_at)
        waits = np.empty(count)
        np.subtract(arrivals[1:], arrivals[:-1], out=waits[1:])
        waits[asked_index] = arrivals[asked_index] - asked_at
        # The time not spent waiting, up to each item that was asked for late.
        before = np.where(asked_index > 0, arrivals[asked_index - 1], asked_at[0])
        busy = np.cumsum(asked_at - before)
        records = None if records_each is not None else np.cumsum(block.counts)

        def points(index: Indices) -> Floats:
            rows = np.tile(self._total, (len(index), 1))
            rows[:, columns.SECONDS] = arrivals[index] - self.origin
            rows[:, columns.ITEMS] += index + 1
            rows[:, columns.RECORDS] += (
                (index + 1) * (records_each or 0) if records is None else records[index]
            )
            latest_ask = np.searchsorted(asked_index, index, side="right") - 1
            rows[:, columns.WAITED] += arrivals[index] - asked_at[0] - busy[latest_ask]
            rows[:, columns.EPOCHS] += np.searchsorted(end_index, index, side="right")
            rows[:, columns.WAIT] = np.maximum(waits[index], 0)
            return rows

        self._set_openings_apart(waits, end_index)
        marks = points(self._kept(arrivals, waits))
        self._marks.append(marks)
        self._sample_waits(arrivals, waits)
        if len(end_index):
            ends = points(np.maximum(end_index - 1, 0))
            ends[end_index == 0] = self._total
            self._add_ends(block, ends)
        epochs = self._total[columns.EPOCHS]
        self._total = marks[-1].copy()
        self._total[columns.EPOCHS] = epochs
        self._opening = bool(len(end_index)) and end_index[-1] == count
        if len(self._marks) > BLOCKS_HELD:
            self._compact()

    def take(self) -> tuple[bytes, bytes, bytes, list[float]]:
        """The marks, epoch ends, waits and restart waits since the last call."""
        self._compact()
        taken = (
            self._marks[0].tobytes(),
            self._ends[0].tobytes(),
            self._waits[0].tobytes(),
            self._restarts[-RESTARTS_PER_CHUNK:],
        )
        self._marks, self._ends, self._waits, self._restarts = [], [], [], []
        return taken

    def _compact(self) -> None:
        waits = _joined(self._waits, SAMPLE_COLUMNS)
        self._waits = [thin_waits(waits, WAITS_PER_CHUNK, self._random)]
        self._marks, self._ends = [_thinned(self._marks)], [_thinned(self._ends)]

    def _set_openings_apart(self, waits: Floats, end_index: Indices) -> None:
        """An epoch's first wait is the first item's or a restart's. It is marked as negative."""
        openings = end_index[end_index < len(waits)]
        if self._opening and self._total[columns.EPOCHS]:
            self._restarts.append(float(waits[0]))
        self._restarts += waits[openings[-RESTARTS_PER_CHUNK:]].tolist()
        waits[openings] = -1
        if self._opening:
            waits[0] = -1

    def _kept(self, arrivals: Floats, waits: Floats) -> Indices:
        count = len(arrivals)
        if count <= KEPT_PER_BLOCK:
            return np.arange(count)
        edges = np.linspace(arrivals[0], arrivals[-1], CELLS_PER_BLOCK + 1)[:-1]
        firsts = np.searchsorted(arrivals, edges)
        return np.unique(
            np.concatenate([firsts, firsts[1:] - 1, [waits.argmax(), count - 1]])
        ).clip(0)

    def _sample_waits(self, arrivals: Floats, waits: Floats) -> None:
        count = len(waits)
        size = min(count, KEPT_PER_BLOCK)
        index = np.arange(count) if size == count else self._random.integers(count, size=size)
        index = index[waits[index] >= 0]
        sample = np.empty((len(index), SAMPLE_COLUMNS))
        sample[:, columns.AT] = arrivals[index] - self.origin
        sample[:, columns.LENGTH] = waits[index]
        sample[:, columns.WEIGHT] = count / size
        self._waits.append(sample)

    def _add_ends(self, block: Block, ends: Floats) -> None:
        if len(ends):
            ends[:, columns.SECONDS] = np.array(block.end_at) - self.origin
            ends[:, columns.EPOCHS] = self._total[columns.EPOCHS] + 1 + np.arange(len(ends))
            ends[:, columns.WAIT] = 0
            self._ends.append(ends)
            self._total[columns.EPOCHS] += len(ends)
            self._opening = True


def rehearse() -> None:
    """Reduce a made-up block, so that numpy's lazy imports do not land in a trial's time."""
    readings = [float(number) for number in range(2 * KEPT_PER_BLOCK)]
    block = Block()
    block.arrivals, block.asked_index, block.asked_at = readings, [0], [0.0]
    recorder = Recorder(0.0)
    recorder.add(block, 1)
    recorder.take()


def _as_array(readings: list[float]) -> Floats:
    """As np.array, at a seventh of its cost, which is paid for every item.

    MessagePack ends a list of floats with nine bytes for each: a tag, then the big-endian value.
    """
    packed, count = msgspec.msgpack.encode(readings), len(readings)
    return np.ndarray(count, ">f8", packed, len(packed) - 9 * count + 1, (9,)).astype(float)


def _joined(parts: list[Floats], width: int) -> Floats:
    return np.concatenate(parts) if parts else np.empty((0, width))


def _thinned(parts: list[Floats]) -> Floats:
    points = _joined(parts, POINT_COLUMNS)
    return thin_points(points, CELLS_PER_CHUNK) if len(points) > 3 * CELLS_PER_CHUNK else points

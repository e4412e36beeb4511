"""A copy of a PyDataset whose batches do not depend on which worker makes them, or when.

For the check alone, every generator is seeded from each batch's index. That hides two faults, so
both are looked for. Keras reseeds none of the generators that its worker processes copy, not even
numpy's global one. And threads have to take turns to be seeded, so some are `interleaved`.
"""

from __future__ import annotations

import os
import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...experiment.draws import global_generators
from ...experiment.reach import Reach
from ...record_check import generators
from ..loader import Check
from .epochs import AsFit, Epoch, copy_with, has_workers, settings_of
from .interleaving import Turns


def for_checking(reader: AsFit, seed: int) -> Check:
    pinned = _Pinned(reader, seed)
    return Check(pinned, pinned.begin_epoch, pinned.used, lambda: pinned.drew, pinned.start_alike)


def _generators_of(dataset: Any) -> list[Any]:
    found = [*global_generators().values(), *filter(generators.is_one, Reach([dataset]).objects)]
    return list({id(each): each for each in found}.values())


def _seed(all_generators: list[Any], key: object) -> None:
    for place, generator in enumerate(all_generators):
        generators.seed(generator, zlib.crc32(repr((key, place)).encode()))


def _keep(all_generators: list[Any]) -> Callable[[], object]:
    kept = list(map(generators.note_state, all_generators))
    return lambda: [restore() for restore in kept]


class _Pinned(AsFit):
    def __init__(self, reader: AsFit, seed: int) -> None:
        self.__dict__.update(vars(reader), dataset=copy_with(reader.dataset, {}))
        self.drew = False
        self._seed = seed
        self._given: list[int] | None = None
        self._used: list[int] = []
        # The worker processes that have drawn from a generator, by the state that they found.
        self._starts: dict[int, set[int]] = {}

    def begin_epoch(self, number: int, indices: bytes | None) -> None:
        self._given, self._used = None if indices is None else pickle.loads(indices), []
        if not number:  # so that `on_epoch_end` shuffles alike under any seed
            _seed(_generators_of(self.dataset), "epochs")

    def used(self) -> bytes:
        return pickle.dumps(self._used)

    def start_alike(self) -> bool:
        return any(len(workers) > 1 for workers in self._starts.values())

    def __iter__(self) -> Iterator[Any]:
        self.dataset.on_epoch_begin()
        order = self._order() if self._given is None else self._given
        restore = _keep(_generators_of(self.dataset))
        notes = _PinnedEpoch(self.dataset, order, self._seed).batches()
        try:
            for note in notes:
                self._used.append(note["index"])
                self.drew |= bool(note["starts"])
                for start in note["starts"] if note["pid"] != os.getpid() else ():
                    self._starts.setdefault(start, set()).add(note["pid"])
                yield note["batch"]
        finally:
            notes.close()
            restore()
            self.epoch += 1
            self.dataset.on_epoch_end()


class _PinnedEpoch(Epoch):
    """Gives each batch with notes on its making, in a dict, which Keras passes on as it is."""

    def __init__(self, dataset: Any, order: Sequence[int] | None, seed: int) -> None:
        super().__init__(dataset, order)
        self._seed = seed
        # Each generator, with a checksum of its state before any seeding in this process.
        self._found: list[tuple[Any, int]] | None = None
        settings = settings_of(dataset)
        has_threads = has_workers(settings) and not settings["use_multiprocessing"]
        self._turns = Turns(lambda: _keep(self._generators())) if has_threads else None

    def make(self, index: int) -> Any:
        return self._turns.take(lambda: self._noted(index)) if self._turns else self._noted(index)

    def _generators(self) -> list[Any]:
        if self._found is None:
            found = _generators_of(self.dataset)
            self._found = [(each, zlib.crc32(generators.state_of(each))) for each in found]
        return [each for each, _ in self._found]

    def _noted(self, index: int) -> dict[str, Any]:
        own = self._generators()
        _seed(own, (self._seed, index))
        before = list(map(generators.state_of, own))
        batch = (
            self._turns.interleaved(self.dataset.__getitem__, index)
            if self._turns
            else self.dataset[index]
        )
        drawn = zip(self._found or (), before)
        starts = [start for (each, start), then in drawn if generators.state_of(each) != then]
        return {"batch": batch, "index": index, "starts": starts, "pid": os.getpid()}

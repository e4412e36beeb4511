"""Read and decode ahead of the consumer, in bounded memory, without changing the order."""

import atexit
import itertools
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

from feedrate.datasets.base import Chunk
from feedrate.datasets.blocks import Block

# The reader whose turn it is has a queue as long as the pool is wide. The others share this many
# such lengths, so that memory grows with the workers and not with their square.
_QUEUES_AHEAD = 8

_Entry = Future[Block] | BaseException | None
"""A chunk on its way to being a block, a failure, or the end of a part."""


class Pipeline:
    """Reader threads take turns at the parts, and hand their chunks to one pool of decoders."""

    def __init__(
        self,
        parts: Sequence[Any],
        read: Callable[[Any], Generator[Chunk, None, None]],
        decode: Callable[[Chunk], Block],
        workers: int,
    ) -> None:
        self._parts, self._read, self._decode = parts, read, decode
        self._stopping = threading.Event()
        self._decoders = ThreadPoolExecutor(workers, "feedrate-decode")
        readers = min(workers, len(parts))
        self._turn_length = workers + 1
        self._waiting_length = _QUEUES_AHEAD * self._turn_length // max(readers, _QUEUES_AHEAD)
        self._queues: list[queue.Queue[_Entry]] = [
            queue.Queue(self._waiting_length) for _ in range(readers)
        ]
        self._readers: list[threading.Thread] = []

    def blocks(self) -> Iterator[Block]:
        # Python would otherwise stop the readers wherever they are, which aborts inside pyarrow.
        atexit.register(self.close)
        for index in range(len(self._queues)):
            reader = threading.Thread(
                target=self._feed, args=(index,), name=f"feedrate-read_{index}", daemon=True
            )
            reader.start()
            self._readers.append(reader)
        for entries in itertools.islice(itertools.cycle(self._queues), len(self._parts)):
            entries.maxsize = self._turn_length
            while (entry := entries.get()) is not None:
                if isinstance(entry, BaseException):
                    raise entry
                yield entry.result()
            entries.maxsize = self._waiting_length

    def depths(self) -> dict[str, int]:
        waiting = []
        for entries in self._queues:
            with entries.mutex:
                waiting += [entry for entry in entries.queue if isinstance(entry, Future)]
        decoded = sum(future.done() for future in waiting)
        return {"read": len(waiting) - decoded, "decoded": decoded}

    def close(self) -> None:
        if self._stopping.is_set():
            return
        self._stopping.set()
        atexit.unregister(self.close)
        self._decoders.shutdown(wait=False, cancel_futures=True)
        # Emptying a queue frees a reader that is blocked on it. It then puts at most twice more.
        for entries in self._queues:
            while not entries.empty():
                entries.get_nowait()
        # The garbage collector may drop an iterator on one of its own threads.
        if not threading.current_thread().name.startswith("feedrate-"):
            for reader in self._readers:
                reader.join()
            self._decoders.shutdown()

    def _feed(self, index: int) -> None:
        entries = self._queues[index]
        try:
            for part in self._parts[index :: len(self._queues)]:
                with closing(self._read(part)) as chunks:
                    for chunk in chunks:
                        entries.put(self._decoders.submit(self._decode, chunk))
                        if self._stopping.is_set():
                            return
                entries.put(None)
                if self._stopping.is_set():
                    return
        except BaseException as error:
            entries.put(error)

"""Read and decode ahead of the consumer, in bounded memory, without changing the order."""

import atexit
import itertools
import os
import queue
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from multiprocessing.connection import Connection
from typing import Any

from feedrate.agent.errors import FeedrateError
from feedrate.datasets.columns import Block
from feedrate.datasets.format import Chunk, Dataset
from feedrate.datasets.options import ReadOptions

# The reader whose turn it is has a queue as long as the pool is wide. The others share this many
# such lengths, so that memory grows with the workers and not with their square.
_QUEUES_AHEAD = 8

# A record may hold far more than is selected of it. This is 64 JPEGs of a common size.
_MOST_HELD_BYTES = 8 << 20

_Entry = Block | Future[Block] | BaseException | None
"""A block, a chunk on its way to being one, a failure, or the end of a part."""

# Ctrl-C reaches the whole process group, and it is for the parent to answer.
_PROGRAM = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[2:];"
    "from feedrate.datasets.pools import serve; serve(int(sys.argv[1]))"
)


class BatchEnds:
    """Cuts chunks where the epoch's batches end, which a part knows once those before are read."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._changed = threading.Condition()
        self._parts_read = self._records = 0
        self._is_closed = False

    def chunks(self, stored: Iterator[Chunk], position: int) -> Iterator[Chunk]:
        first = list(itertools.islice(stored, 1))
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self._parts_read == position)
        held: Chunk | None = None
        try:
            for chunk in itertools.chain(first, stored):
                self._records += len(chunk)
                held = held.joined(chunk) if held else chunk
                is_large = held.size_bytes > _MOST_HELD_BYTES
                if (whole := len(held) - (0 if is_large else self._records % self._batch_size)) > 0:
                    yield held.cut(slice(whole))
                    held = held.cut(slice(whole, None))
        except FeedrateError:
            yield from [held] if held else []
            raise
        with self._changed:
            self._parts_read += 1
            self._changed.notify_all()
        yield from [held] if held else []

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()


class Pipeline:
    """Reader threads take turns at the parts, and hand their chunks to one pool of decoders."""

    def __init__(
        self,
        parts: Sequence[Any],
        read: Callable[[Any], Generator[Chunk, None, None]],
        decode: Callable[[Chunk], Block],
        workers: int,
        batch_ends: BatchEnds | None = None,
        readers_decode: bool = False,
    ) -> None:
        self._parts, self._read, self._batch_ends = parts, read, batch_ends
        self._stopping = threading.Event()
        self._decoders = ThreadPoolExecutor(workers, "feedrate-decode")
        self._decode, self._readers_decode = decode, readers_decode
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
                yield entry if isinstance(entry, Block) else entry.result()
            entries.maxsize = self._waiting_length

    def depths(self) -> dict[str, int]:
        waiting = []
        for entries in self._queues:
            with entries.mutex:
                waiting += [entry for entry in entries.queue if isinstance(entry, Block | Future)]
        decoded = sum(isinstance(entry, Block) or entry.done() for entry in waiting)
        return {"read": len(waiting) - decoded, "decoded": decoded}

    def close(self) -> None:
        if self._stopping.is_set():
            return
        self._stopping.set()
        atexit.unregister(self.close)
        if self._batch_ends:
            self._batch_ends.close()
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

    def _start(self, chunk: Chunk) -> Block | Future[Block]:
        if self._readers_decode:
            return self._decode(chunk)
        return self._decoders.submit(self._decode, chunk)

    def _feed(self, index: int) -> None:
        entries = self._queues[index]
        try:
            for position in range(index, len(self._parts), len(self._queues)):
                with closing(self._read(self._parts[position])) as chunks:
                    ends = self._batch_ends
                    for chunk in ends.chunks(chunks, position) if ends else chunks:
                        entries.put(self._start(chunk))
                        if self._stopping.is_set():
                            return
                entries.put(None)
                if self._stopping.is_set():
                    return
        except BaseException as error:
            entries.put(error)


class _Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(True)
            theirs.setblocking(True)
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(os.fspath, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
            self.connection = Connection(ours.detach())
        self.briefed = False


class Decoders:
    """Processes that decode. `decode` may be called from as many threads as there are workers.

    They are fresh interpreters, not `multiprocessing` children: a fork is unsafe beside a
    framework's threads, and a spawn runs the user's script again. Each ends when its socket closes,
    so none outlives a parent that is killed.
    """

    def __init__(self, dataset: Dataset, options: ReadOptions) -> None:
        self._brief = (dataset, options)
        self._workers: list[_Worker] = []
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        try:
            for _ in range(options.workers):
                self._workers.append(_Worker())
                self._idle.put(self._workers[-1])
        except BaseException:
            self.close()
            raise

    def decode(self, chunk: Chunk) -> Block:
        worker = self._idle.get()
        try:
            if not worker.briefed:
                worker.connection.send(self._brief)
                worker.briefed = True
            worker.connection.send(chunk)
            answer: Block | Exception = worker.connection.recv()
        except (EOFError, OSError):
            worker.process.kill()
            raise RuntimeError(
                f"A reader process ended with status {worker.process.wait()} while decoding "
                f"{chunk.file.name}. If memory ran out, use fewer workers."
            ) from None
        finally:
            self._idle.put(worker)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def kill(self) -> None:
        for worker in self._workers:
            worker.process.kill()

    def close(self) -> None:
        self.kill()
        for worker in self._workers:
            worker.process.wait()
            worker.connection.close()


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    try:
        dataset, options = connection.recv()
        while True:
            chunk = connection.recv()
            try:
                answer = dataset.decode(chunk, options)
            except FeedrateError as error:
                answer = error
            except Exception:
                answer = RuntimeError(f"A reader process failed:\n{traceback.format_exc()}")
            connection.send(answer)
    except (EOFError, OSError):
        return  # The parent has gone, and with it anyone to tell.

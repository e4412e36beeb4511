"""Decoding in other processes.

They are fresh interpreters, not `multiprocessing` children: a fork is unsafe beside a framework's
threads, and a spawn runs the user's script again. Each ends when its socket closes, so none
outlives a parent that is killed.
"""

import os
import queue
import socket
import subprocess
import sys
import traceback
from multiprocessing.connection import Connection

from feedrate.agent.errors import FeedrateError
from feedrate.datasets.base import Chunk, Dataset
from feedrate.datasets.blocks import Block
from feedrate.datasets.options import ReadOptions

# Ctrl-C reaches the whole process group, and it is for the parent to answer.
_PROGRAM = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[2:];"
    "from feedrate.datasets.processes import serve; serve(int(sys.argv[1]))"
)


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
    """`decode` may be called from as many threads at once as there are workers."""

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

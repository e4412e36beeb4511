"""Run a graph's queue runners for one epoch, and fetch its output with a session call an item."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

import tensorflow as tf

v1 = tf.compat.v1


class QueueGraph:
    """The graph is its own, so eager execution can stay on in the rest of the process."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._graph = v1.Graph()
        with self._graph.as_default():
            self._output = build()
            self._runners = v1.get_collection(v1.GraphKeys.QUEUE_RUNNERS)
            self._initialise = v1.local_variables_initializer()
            self._sizes: dict[str, list[Any]] = {}
            for runner in self._runners:
                self._sizes.setdefault(_queue_name(runner.queue), []).append(runner.queue.size())
        self._graph.finalize()
        self._session: Any = None

    def epoch(self) -> Generator[Any, None, None]:
        """A closed queue cannot be opened again, so each epoch has a new session."""
        coordinator = v1.train.Coordinator()
        # Not the session's own `with`, which would leave the caller in graph mode at each yield.
        with closing(v1.Session(graph=self._graph)) as session:
            session.run(self._initialise)
            for runner in self._runners:
                runner.create_threads(session, coordinator, daemon=True, start=True)
            self._session = session
            try:
                while True:
                    yield self.fetch(session, self._output)
            except tf.errors.OutOfRangeError:
                pass
            finally:
                self._session = None
                coordinator.request_stop()
                # A runner's failure looks like the end of the data, until this raises it.
                coordinator.join()

    def fetch(self, session: Any, output: Any) -> Any:
        return session.run(output)

    def depths(self) -> dict[str, int]:
        if self._session is None or not self._sizes:
            return {}
        return {name: int(sum(sizes)) for name, sizes in self._session.run(self._sizes).items()}


def _queue_name(queue: Any) -> str:
    if isinstance(queue, tf.queue.RandomShuffleQueue):
        return "shuffle"
    return "padding" if isinstance(queue, tf.queue.PaddingFIFOQueue) else "filenames"

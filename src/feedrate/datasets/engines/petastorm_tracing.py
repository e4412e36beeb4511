"""The work of Petastorm's pool, for a trace."""

from functools import partial

from petastorm.arrow_reader_worker import ArrowReaderWorker
from petastorm.py_dict_reader_worker import PyDictReaderWorker

from feedrate.agent.profiler.span_log import SpanLog


def trace_workers(log: SpanLog) -> None:
    # Not their `process`, which also waits for room in the results queue.
    for worker in (PyDictReaderWorker, ArrowReaderWorker):
        log.patch(worker, "_load_rows", partial(log.timed, "read and decode a row group"))

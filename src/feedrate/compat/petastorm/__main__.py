"""Measure how fast a Petastorm dataset is read. Takes the flags of petastorm-throughput.py."""

import argparse
import logging
import os
import sys

from feedrate.agent.errors import FeedrateError
from feedrate.compat.petastorm import ReadMethod, WorkerPoolType, reader_throughput
from feedrate.model.secrets.redaction import redact_text
from feedrate.runners.runner import TrialFailedError

_PROGRAM = "python -m feedrate.compat.petastorm"
# Petastorm's default.
_MIN_AFTER_DEQUEUE_SHARE = 0.8
_FAILED, _BAD_USAGE, _INTERRUPTED = 1, 2, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        _PROGRAM,
        usage="%(prog)s [options] dataset_url",
        description=__doc__,
        epilog=f"Example: {_PROGRAM} data/train -w 4",
    )
    add = parser.add_argument
    add("dataset_url", help="the dataset's path or URL")
    add("--field-regex", nargs="+", help="read only the fields whose whole name matches")
    add("-w", "--workers-count", type=int, default=3, help="the reader's workers (3)")
    add(
        "-p",
        "--pool-type",
        type=WorkerPoolType,
        choices=list(WorkerPoolType),
        default=WorkerPoolType.THREAD,
        help="where decoding runs (thread)",
    )
    add("-m", "--warmup-cycles", type=int, default=200, help="the fewest rows to pass over (200)")
    add("-n", "--measure-cycles", type=int, default=1000, help="the fewest rows to time (1000)")
    add("--profile-threads", action="store_true", help="profile the threads, in an extra trial")
    add(
        "-d",
        "--read-method",
        type=ReadMethod,
        choices=list(ReadMethod),
        default=ReadMethod.PYTHON,
        help="take rows in Python, or from a TensorFlow session (python)",
    )
    add("-q", "--shuffling-queue-size", type=int, default=500, help="for -d tf (500)")
    add("--min-after-dequeue", type=int, help="for -d tf (0.8 of the queue's size)")
    add("-v", action="store_true", help="log what is done")
    add("-vv", action="store_true", help="also log the rate as it runs")
    return parser


def main() -> int:
    args = _parser().parse_args()
    logging.basicConfig()
    level = logging.DEBUG if args.vv else logging.INFO if args.v else logging.WARNING
    logging.getLogger("feedrate").setLevel(level)
    if args.min_after_dequeue is None:
        args.min_after_dequeue = int(_MIN_AFTER_DEQUEUE_SHARE * args.shuffling_queue_size)
    try:
        result = reader_throughput(
            args.dataset_url,
            args.field_regex,
            warmup_cycles_count=args.warmup_cycles,
            measure_cycles_count=args.measure_cycles,
            pool_type=args.pool_type,
            loaders_count=args.workers_count,
            profile_threads=args.profile_threads,
            read_method=args.read_method,
            shuffling_queue_size=args.shuffling_queue_size,
            min_after_dequeue=args.min_after_dequeue,
        )
    except (FeedrateError, TrialFailedError) as error:
        cause = redact_text(str(error), ["feedrate", "measure", args.dataset_url], os.environ)
        print(f"feedrate: {cause}", file=sys.stderr)
        return _BAD_USAGE if isinstance(error, FeedrateError) else _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    print(
        f"Average sample read rate: {result.samples_per_second:.2f} samples/sec; "
        f"RAM {result.memory_info.rss / 2**20:.2f} MB (rss); CPU {result.cpu:.2f}%"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())

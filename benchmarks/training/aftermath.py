"""A job that runs on after the report: its speed, its memory, and what `--adopt` gains it."""

import contextlib
import json
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from cases import BATCH_BYTES
from commands import Command, separate_run
from proofs import NEAR_GAIN
from scipy import stats
from scripts.stopwatch import tick_seconds

MOST_SPEED_CHANGE = 0.005
# For the job to use up what was read ahead, and for the candidates' workers to end.
SETTLE_SECONDS = 4
# It goes on to the next while the interval is too wide to resolve the target.
SPEED_SECONDS = (20, 40, 80, 160)
MEMORY_SECONDS = 6
ADOPTED_SECONDS = 10
# Either side may hold a batch more at any moment.
MOST_SHM_BYTES = 1.5 * BATCH_BYTES
# Two unwatched jobs have differed by two batches, and the agent's own code stays loaded.
MOST_MEMORY_BYTES = 4 * BATCH_BYTES


@dataclass(frozen=True)
class Check:
    is_met: bool
    text: str

    def __str__(self):
        return f"{'met' if self.is_met else 'MISSED':8}{self.text}"


@contextlib.contextmanager
def twins(case, folder):
    """The job under `diagnose` and by itself, at once, so that the machine's swings hit both."""
    with (
        Command(case, folder, "runs-on", diagnose=[]) as job,
        Command(case, folder, "unwatched") as twin,
    ):
        yield job, twin
        twin.end()
        job.end()


def ticks_between(edges, ticks):
    """To a fraction of a tick, so that no pause falls between two stretches."""
    return np.diff(np.interp(edges, ticks, range(len(ticks))))


def check_speed(case, options):
    with twins(case, options.folder) as (job, twin):
        start = job.wait_for_report() + SETTLE_SECONDS
        for seconds in SPEED_SECONDS:
            job.run_until(start + seconds + 1)
            edges = start + np.arange(seconds + 1)
            watched, unwatched = (ticks_between(edges, side.log().ticks) for side in (job, twin))
            changes = (watched - unwatched) / unwatched.mean()
            change, error = changes.mean(), stats.t.ppf(0.975, seconds - 1) * stats.sem(changes)
            if error <= MOST_SPEED_CHANGE / 3:
                break
    return Check(
        abs(change) + error <= MOST_SPEED_CHANGE,
        f"{case.name}: after the report, {change:+.2%} ({change - error:+.2%} to "
        f"{change + error:+.2%}) on its unwatched {unwatched.mean():.1f} steps/s; "
        f"the whole interval within {MOST_SPEED_CHANGE:.1%}",
    )


def usage(pid):
    """The private bytes of a script and its descendants, and the bytes in their /dev/shm."""
    script, private = psutil.Process(pid), 0
    for process in [script, *script.children(recursive=True)]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            private += 1024 * sum(map(int, re.findall(r"^Pss_Anon: +(\d+) kB", rollup, re.M)))
    return private, shutil.disk_usage(f"/proc/{pid}/root/dev/shm").used


def check_memory(case, options):
    with twins(case, options.folder) as sides:
        job = sides[0]
        job.run_until(job.wait_for_report() + SETTLE_SECONDS)
        pids, samples = [side.log().pid for side in sides], []
        end = time.monotonic() + MEMORY_SECONDS
        while time.monotonic() < end:
            samples.append([figure for pid in pids for figure in usage(pid)])
            job.run_until(time.monotonic() + 0.1)
    memory, shm, own_memory, own_shm = map(median, zip(*samples, strict=True))
    return Check(
        memory - own_memory <= MOST_MEMORY_BYTES and shm - own_shm <= MOST_SHM_BYTES,
        f"{case.name}: after the report, {memory / 1e6:.0f} MB of memory and {shm / 1e6:.0f} MB "
        f"in /dev/shm; unwatched, {own_memory / 1e6:.0f} MB and {own_shm / 1e6:.0f} MB; "
        f"at most {MOST_MEMORY_BYTES / 1e6:.0f} MB and {MOST_SHM_BYTES / 1e6:.0f} MB more",
    )


def check_adoption(case, options):
    with Command(case, options.folder, "adopt", diagnose=["--adopt"]) as job:
        reported = job.wait_for_report()

        def adopted_ticks():
            """Without the epoch that was under way, and the next one's start of the workers."""
            log = job.log()
            return log.between(reported)[log.cycle + 1 :]

        def is_timed():
            ticks = adopted_ticks()
            return len(ticks) > job.log().cycle and ticks[-1] - ticks[0] >= ADOPTED_SECONDS

        job.wait_until(is_timed, "it was timed")
        job.end()
    adoption = job.diagnosis()["adoption"]
    if not (adoption and adoption["speedup"]):
        reason = adoption["reason"] if adoption else "nothing was adopted"
        return Check(False, f"{case.name}: --adopt reports no gain: {reason}")
    before = separate_run(
        case, options.folder, "unadopted", [], options.reuse and not case.computes
    )
    real = before / tick_seconds(adopted_ticks(), job.log().cycle)
    said = adoption["speedup"]["value"]
    return Check(
        abs(said / real - 1) <= NEAR_GAIN,
        f"{case.name}: --adopt reports {said:.2f}x with {json.dumps(adoption['settings'])}, and "
        f"its stopwatch {real:.2f}x ({said / real - 1:+.0%}); within {NEAR_GAIN:.0%}",
    )

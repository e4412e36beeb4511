"""Default runs of `feedrate transfer`: their time, their intervals, and whether they agree."""

import argparse
import sys
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).resolve().parents[1] / "runtime"))

from default_runs import check_agreement, check_width, default_run, figures_of, upper_share

MOST_SECONDS = 60


def check(count):
    runs, outcomes = [], []
    for _ in range(count):
        run, met = default_run("transfer", MOST_SECONDS)
        runs.append(run)
        outcomes.append(met)
        for kind, estimates in figures_of(run).items():
            if kind != "speed-ups":  # those are of the allocators, and have no target
                share = median(map(upper_share, estimates.values()))
                outcomes.append(check_width(f"the median of {len(estimates)} {kind}", share))
    return [*outcomes, check_agreement(runs)] if count > 1 else outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2)
    sys.exit(0 if all(check(max(parser.parse_args().runs, 1))) else 1)

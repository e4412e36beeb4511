"""The default run of `feedrate transfer`: its table, and whether it is quick and short enough."""

import os
import subprocess
import sys
import time

MOST_SECONDS = 120
MOST_LINES = 40


def main() -> int:
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "feedrate", "transfer"],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "COLUMNS": "80"},
        timeout=10 * MOST_SECONDS,
    )
    seconds, lines = time.perf_counter() - began, len(done.stdout.splitlines())
    print(done.stdout)
    print(f"{seconds:.0f} s (target {MOST_SECONDS}), {lines} lines (target {MOST_LINES})")
    return int(done.returncode != 0 or seconds > MOST_SECONDS or lines > MOST_LINES)


if __name__ == "__main__":
    sys.exit(main())

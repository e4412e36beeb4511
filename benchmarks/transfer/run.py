"""The default run of `feedrate transfer`: its table, its time, and whether it fits a screen."""

import os
import subprocess
import sys
import time

TIMEOUT_SECONDS = 1200
MOST_LINES = 40


def main() -> int:
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "feedrate", "transfer"],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "COLUMNS": "80"},
        timeout=TIMEOUT_SECONDS,
    )
    seconds, lines = time.perf_counter() - began, len(done.stdout.splitlines())
    print(done.stdout)
    print(f"{seconds:.0f} s, {lines} lines (target {MOST_LINES})")
    return int(done.returncode != 0 or lines > MOST_LINES)


if __name__ == "__main__":
    sys.exit(main())

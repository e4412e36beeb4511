"""Full and read-only disks, and too little memory, end in a message that names the cause."""

import pytest

from tests.report.stored import FOLDER

FULL = "mkdir d && mount -t tmpfs -o size=4k none d && head -c 4096 /dev/zero >d/filler"
READ_ONLY = "mkdir d && mount -t tmpfs -o ro none d"
# One trial is enough, and a short budget could give none on a busy machine.
MEASURE = ("measure", "pipe.py:numbers", "--steps", 10**9, "--budget", "1.5s")
RUN = FOLDER / "measure.json"


def test_a_run_that_does_not_fit_on_the_disk_is_still_shown(shell):
    done = shell.after(FULL, *MEASURE, "-o", "d/run.json")
    assert done.returncode == 2
    assert "records/s" in done.stdout
    assert done.stderr.endswith("Cannot save the run as d/run.json: No space left on device.\n")


@pytest.mark.parametrize(
    ("prelude", "arguments", "words"),
    [
        (FULL, ("generate", "image-folder", "d/data", "--records", 4), "No space left"),
        ("exec >/dev/full", ("report", RUN), "No space left"),
        (READ_ONLY, (*MEASURE, "-o", "d/run.json"), "is not writable"),
        ("ln -s loop loop", (*MEASURE, "-o", "loop"), "Cannot save the run as loop"),
        ("true", (*MEASURE, "-o", "/proc/run.json"), "Cannot save the run"),
        ("ulimit -f 0", MEASURE, "Set TMPDIR"),
        ("ulimit -f 0", ("watch", "--", "true"), "Set TMPDIR"),
        ("ulimit -v 250000", MEASURE, "Raise the limit"),
    ],
)
def test_what_cannot_be_done_gets_one_line_and_exit_code_2(shell, prelude, arguments, words):
    done = shell.after(prelude, *arguments)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert words in line


def test_a_case_that_exceeds_a_memory_limit_fails_alone(shell):
    shell.write("big.py", "from pipe import *\ndef make(size): bytes(size); return numbers()")
    sweep = ("big.py:make", "--set", f"size={10**10},1", *MEASURE[2:], "-o", "run.json")
    assert shell.after("ulimit -v 8000000", "measure", *sweep).returncode == 1
    large, small = shell.saved().results
    assert large.reason.endswith("MemoryError")
    assert small.status == "ok"

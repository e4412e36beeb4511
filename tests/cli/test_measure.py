"""`feedrate measure` on plain pipelines, in real processes."""

import os
import pty

import pytest

import feedrate

BATCHES = """
    import time
    import numpy as np

    def batches(size=4, shape=(2,)):
        print("the user's own output")
        for _ in range(20):
            time.sleep(0.001)
            yield np.zeros((size, *shape), np.uint8)
"""


def test_json_is_all_that_is_printed_and_has_the_promised_keys(shell):
    shell.write("pipe.py", BATCHES)
    run = shell.json("measure", "pipe.py:batches", "--arg", "shape=(3, 5)", "--budget", "2s")
    assert (run["format"], run["version"]) == ("feedrate-run", 1)
    assert [run[key] for key in ("dataset", "diagnosis", "comparisons", "trace")] == [None] * 4
    (result,) = run["results"]
    assert (result["status"], result["unit"], result["stall_share"]) == ("ok", "records", None)
    assert result["rate"]["low"] < result["rate"]["value"] < result["rate"]["high"]
    assert result["rate"]["value"] == pytest.approx(4 * result["items_per_second"])
    assert result["bytes_per_second"] == pytest.approx(15 * result["rate"]["value"])
    assert result["records_rule"] == "first-dimension"
    assert result["wait_seconds"].keys() == {"p50", "p99", "max", "percentiles"}
    assert result["trials"][0]["node"] == run["machine"]["host"]
    nulls = {key for key, value in result.items() if value is None} - {"reason", "step_seconds"}
    of_other_commands = {"loop", "profiles", "scaling", "transfer"}
    assert nulls - of_other_commands == result["unmeasured"].keys()


def test_each_trial_has_its_own_process_and_its_own_random_numbers(shell):
    shell.write(
        "pipe.py",
        """
        import os, numpy as np
        with open("log", "a") as log:
            print(os.getpid(), np.random.random(), file=log)
        items = range(1000)
        """,
    )
    result = shell.result("pipe.py:items", "--steps", 100, "--budget", "2s")
    pids, draws = zip(*map(str.split, (shell.folder / "log").read_text().splitlines()), strict=True)
    assert len(set(pids)) == len(set(draws)) == len(pids) >= len(result["trials"]) > 1


def test_a_source_file_runs_as_under_python_with_neighbours_and_spawned_workers(shell):
    shell.write("my code/helper.py", "SIZE = 3")
    shell.write(
        "my code/train-é.v2.py",
        """
        import multiprocessing, numpy as np
        from helper import SIZE

        def load(_):
            return np.zeros(SIZE)

        def make():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                yield from pool.imap(load, range(50))

        if __name__ == "__main__":
            raise SystemExit("the training run")
        """,
    )
    result = shell.result("my code/train-é.v2.py:make", "--epochs", 1, "--budget", "4s")
    assert result["trials"][0]["records"] == 150


def test_a_module_is_found_from_the_current_folder(shell):
    shell.write("package/data.py", "rows = list(range(50))")
    assert shell.result("package.data:rows", "--epochs", 2, "--budget", "1s")["epoch_records"] == 50


def test_a_variable_set_before_an_import_takes_effect_in_each_case(shell):
    shell.write(
        "pipe.py",
        """
        import os

        def make(threads):
            os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
            import numpy
            assert len(os.listdir("/proc/self/task")) == 1
            numpy.ones((500, 500)) @ numpy.ones((500, 500))
            assert len(os.listdir("/proc/self/task")) == min(threads, len(os.sched_getaffinity(0)))
            return range(100)
        """,
    )
    run = shell.json("measure", "pipe.py:make", "--set", "threads=1,2", "--steps", 9, "--budget", 2)
    assert [result["status"] for result in run["results"]] == ["ok", "ok"]


def test_a_framework_that_a_generator_imports_is_imported_by_the_parent(shell):
    shell.write(
        "pipe.py",
        """
        import sys

        def make():
            inherited = "pyarrow" in sys.modules
            import pyarrow
            assert inherited
            yield from range(100)
        """,
    )
    assert shell.result("pipe.py:make", "--epochs", 2, "--budget", 1)["epoch_records"] == 100


def test_the_timing_loop_imports_nothing_while_it_times(shell):
    shell.write(
        "pipe.py",
        """
        import sys

        def make():
            before = set(sys.modules)
            yield from range(200_000)
            assert set(sys.modules) == before
        """,
    )
    assert shell.result("pipe.py:make", "--epochs", 1, "--budget", 2)["status"] == "ok"


def test_cpu_and_memory_are_those_of_the_whole_tree_with_ended_children(shell):
    shell.write(
        "pipe.py",
        """
        import os, time

        def make(megabytes):
            while True:
                if (pid := os.fork()) == 0:
                    held = b"x" * (megabytes * 10**6)
                    while time.process_time() < 0.4:
                        pass
                    os._exit(0)
                os.waitpid(pid, 0)
                yield 0
        """,
    )
    options = ("--set", "megabytes=0,200", "--steps", 4, "--budget", "5s")
    small, large = shell.json("measure", "pipe.py:make", *options)["results"]
    # Each item is 0.4 s of a child's CPU time, however busy the machine is.
    assert small["busy_cores"] / small["items_per_second"] == pytest.approx(0.4, rel=0.25)
    assert large["peak_memory_bytes"] - small["peak_memory_bytes"] == pytest.approx(2e8, rel=0.1)


def test_the_report_leads_with_the_rate_and_a_pipe_gets_no_progress(shell):
    shell.write("[red]x.py", BATCHES)
    done = shell.run("measure", "[red]x.py:batches", "--step-time", "2ms", "--budget", "1s")
    first, second, *_ = done.stdout.splitlines()
    assert "records/s (" in first
    assert first.endswith("[red]x.py:batches")
    assert second.startswith("A 2.00 ms step waits")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_terminal_gets_progress(shell):
    shell.write("pipe.py", BATCHES)
    shell.env["TERM"] = "xterm"
    ours, theirs = pty.openpty()
    shown = b""
    with shell.start("measure", "pipe.py:batches", "--budget", "1s", stderr=theirs) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="output"):  # noqa: PT012
            while True:
                shown += terminal.read(4096)
        process.communicate(timeout=60)
    assert b"trial 2" in shown


def test_verbose_prints_each_interval_with_the_trials_own_output(shell):
    shell.write("pipe.py", BATCHES)
    log = shell.run("measure", "pipe.py:batches", "-v", "--budget", "1s").stderr
    assert log.count("records/s") > 5
    assert "the user's own output" in log


def test_variables_reach_the_trial_and_secrets_do_not_reach_the_run_file(shell):
    shell.write("pipe.py", "import os\nitems = range(int(os.environ['API_TOKEN']))")
    options = ("--env", "API_TOKEN=4321", "--epochs", 1, "--budget", 1, "-o", "run.json")
    assert shell.run("measure", "pipe.py:items", *options).returncode == 0
    run = feedrate.load(shell.folder / "run.json")
    assert run.results[0].epoch_records == 4321
    assert run.command[-2:] == ["--env", "API_TOKEN=***"]

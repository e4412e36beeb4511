"""Every command gives a result without Linux's own calls, and says what it could not measure."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from feedrate.api.generate import generate

SOURCE = """
    import os, time

    assert not hasattr(os, "sched_getaffinity"), "this process still has Linux's calls"

    def fetch():
        time.sleep(0.004)

    def items():
        while True:
            yield fetch() or 1
"""
SCRIPT = """
    import itertools, time
    import feedrate, source

    for _ in feedrate.watch(itertools.islice(source.items(), 100)):
        time.sleep(0.002)
"""
# Each trial is a fresh interpreter here. So few keep the tests quick under a generous budget.
TWO_TRIALS = """
import functools, feedrate.api.measure as command
command.Goal = functools.partial(command.Goal, most_trials=2)
from feedrate.cli.main import main
main()
"""


@pytest.fixture
def mac(shell):
    paths = [str(Path(__file__).with_name("without_linux")), os.environ.get("PYTHONPATH")]
    shell.env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    shell.write("source.py", SOURCE)
    return shell


def measure(mac, *words):
    command = [sys.executable, "-c", TWO_TRIALS, "measure", *words, "--budget=90s", "--json"]
    return json.loads(subprocess.check_output(command, cwd=mac.folder, env=mac.env, timeout=200))


def test_measure_gives_a_rate_and_a_reason_for_each_lost_figure(mac):
    run = measure(mac, "source.py:items", "--step-time", "1ms", "--steps", "30")
    (result,) = run["results"]
    assert result["rate"]["value"] > 0
    assert 0 < result["stall_share"] < 1
    for lost in ("peak_memory_bytes", "page_faults_per_item", "disk_bytes_per_second"):
        assert result[lost] is None
        assert result["unmeasured"][lost]
    assert run["machine"]["affinity_cores"] is None
    assert run["machine"]["usable_cores"] == os.cpu_count()


def test_a_dataset_is_inspected_and_measured(mac):
    generate("sparse-tfrecord", mac.folder / "data", records=100)
    assert mac.json("inspect", "data", "--verify")["dataset"]["records"] == 100
    assert measure(mac, "data", "--epochs", "1")["results"][0]["epoch_records"] == 100


@pytest.mark.parametrize(
    ("option", "words"), [("--cache=cold", "posix_fadvise"), ("--allocator=tcmalloc", "Linux")]
)
def test_an_option_that_needs_linux_is_refused(mac, option, words):
    generate("sparse-tfrecord", mac.folder / "data", records=10)
    done = mac.run("measure", "data", option)
    assert done.returncode == 2
    assert words in done.stderr


def test_diagnose_names_the_slow_line_and_what_it_cannot_see(mac):
    diagnosis = mac.json("diagnose", "source.py:items", "--budget", "40s")["diagnosis"]
    slowest = max(diagnosis["stages"], key=lambda stage: stage["share"])
    assert slowest["where"].endswith("source.py:7")
    for loss in ("what a thread waits for", "growth was not checked"):
        assert loss in " ".join(diagnosis["notes"])


def test_watch_reports_on_a_script(mac):
    mac.write("train.py", SCRIPT)
    done = mac.run("watch", "-o", "run.json", "--", sys.executable, "train.py")
    assert done.returncode == 0, done.stderr
    assert 0 < json.loads((mac.folder / "run.json").read_text())["diagnosis"]["stall_share"] < 1


def test_compare_gives_a_speedup_without_a_change_in_memory(mac):
    mac.write("brief.py", "import source\nitems = lambda: (source.fetch() for _ in range(20))")
    run = mac.json("compare", "brief.py:items", "brief.py:items", "--margin", "900%")
    (found,) = run["comparisons"]
    assert found["speedup"]["value"] > 0
    assert found["memory_change_bytes"] is None


def test_micro_times_a_function(mac):
    (result,) = mac.json("micro", "source.py:fetch")["results"]
    assert 0 < result["rate"]["value"] < 1 / 0.004


def test_cores_says_that_it_cannot_confine_a_function(mac):
    (result,) = mac.json("cores", "1", "--source", "source.py:fetch")["results"]
    assert result["rate"]["value"] > 0
    assert "not-confined" in [warning["code"] for warning in result["warnings"]]

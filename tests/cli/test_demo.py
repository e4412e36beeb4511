"""The demo is `diagnose -- COMMAND`, on a script that knows nothing of feedrate."""

import ast
import math
import signal
import sys
from statistics import fmean

import pytest

import feedrate
from feedrate.api.demo import SAMPLE


def test_the_sample_imports_only_numpy_and_the_standard_library():
    nodes = list(ast.walk(ast.parse(SAMPLE.read_text())))
    names = [each.module for each in nodes if isinstance(each, ast.ImportFrom)]
    names += [alias.name for each in nodes if isinstance(each, ast.Import) for alias in each.names]
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"numpy"}


def test_the_demo_proves_a_fix_in_the_scripts_own_loop(shell):
    done = shell.run("demo", "-o", "demo.json", "--budget", "90s")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Input-bound: training loses")
    assert "diagnose --stop -- python train.py\n" in done.stdout
    assert "add --loader train.py:batches." in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert [each.name for each in shell.folder.iterdir()] == ["demo.json"]
    assert str(shell.temporary) not in (shell.folder / "demo.json").read_text()

    run = feedrate.load(shell.folder / "demo.json")
    proven = next(each for each in run.diagnosis.findings if each.proof)
    assert (proven.proof.measured_in, proven.proof.data) == ("training", "identical")
    assert proven.fix_where.startswith("train.py:")

    # The saved blocks are the proof's evidence: its speed-up can be worked out from them.
    (comparison,), blocks = run.comparisons, run.diagnosis.blocks
    own = {each.round: each.seconds for each in blocks if each.kind == "own"}
    fixed = [each for each in blocks if each.name == comparison.candidate]
    assert len(fixed) == comparison.pairs
    gain = math.exp(fmean(math.log(own[each.round] / each.seconds) for each in fixed))
    assert gain == pytest.approx(comparison.speedup.value)


def test_an_interrupted_demo_leaves_nothing_behind(shell):
    with shell.start("demo", start_new_session=True) as process:
        assert any("Looking inside" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=200)
    assert process.returncode == 130
    assert (shell.leftovers(), list(shell.folder.iterdir())) == ([], [])

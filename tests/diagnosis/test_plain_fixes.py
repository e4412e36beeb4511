"""The prefetch for a plain iterable or a function is ordinary Python, and works as it is given."""

import runpy
import subprocess
import sys
import textwrap
import threading

import pytest

from feedrate.agent.hook.named_calls import CallsTable
from feedrate.agent.loaders.plain_fixes import tunables
from feedrate.diagnosis.handover.drafts import Handover
from tests.diagnosis.fixed_script import apply, handed_over

SOURCE = """
import threading
made_in, position = set(), {"train": 0, "val": 0}

def batches(count, fails_at=None):
    for index in range(count):
        made_in.add(threading.get_ident())
        yield 1 // (index != fails_at) * index

# Three in each epoch.
class Batches:
    def __len__(self):
        return 3

    def __iter__(self):
        yield from batches(3)

def get_batch(split, size=1):
    made_in.add(threading.get_ident())
    position[split] += 1
    return split, position[split]"""


def calls(function, *args, **kwargs):
    return CallsTable(function).find(args, kwargs, is_evaluating=False)


def test_a_number_is_not_taken_for_the_usual_argument_until_it_has_come_again():
    found = calls(textwrap.wrap, "word", width=8)
    assert "wrap(...)" in tunables(found)[0].code
    assert next(found) == next(found)
    assert "wrap = prefetched(wrap, 'word', width=8)" in tunables(found)[0].code


def patched(folder, pipeline_of, source=SOURCE):
    """The names of the file after the patch, or why there is none."""
    path = folder / "data.py"
    path.write_text(source)
    handover = Handover([])
    handed_over({"prefetch": 2}, tunables(pipeline_of(runpy.run_path(str(path)))), handover)
    if not handover.patch.changes:
        return handover.patch.why_none
    apply(handover.patch, folder)
    return runpy.run_path(str(path))


def test_a_generator_runs_in_a_thread_and_its_error_comes_in_its_turn(tmp_path):
    names = patched(tmp_path, lambda names: names["batches"](3))
    assert list(names["batches"](5)) == [0, 1, 2, 3, 4]
    assert threading.get_ident() not in names["made_in"]
    failing = names["batches"](5, fails_at=2)
    assert (next(failing), next(failing)) == (0, 1)
    with pytest.raises(ZeroDivisionError):
        next(failing)


@pytest.mark.parametrize("indent", ["    ", "\t", "  "])
def test_an_iterable_keeps_its_length_and_gives_each_epoch(tmp_path, indent):
    names = patched(tmp_path, lambda names: names["Batches"](), SOURCE.replace("    ", indent))
    loader, threads = names["Batches"](), threading.active_count()
    assert next(iter(loader)) == 0
    assert (len(loader), list(loader), list(loader)) == (3, [0, 1, 2], [0, 1, 2])
    assert threading.active_count() <= threads
    text = (tmp_path / "data.py").read_text()
    assert f"\n{indent}return read_ahead\n\n\n# Three in each epoch.\nclass" in text


def test_only_the_calls_that_were_timed_are_made_ahead(tmp_path):
    names = patched(tmp_path, lambda names: calls(names["get_batch"], "train"))
    splits = ["train", "val", "train", "val", "val", "train"]
    assert [names["get_batch"](each)[1] for each in splits] == [1, 1, 2, 2, 3, 3]
    assert (names["position"]["val"], len(names["made_in"])) == (3, 1)
    with pytest.raises(KeyError):
        names["get_batch"]("test")


@pytest.mark.parametrize(
    ("pipeline_of", "use"),
    [
        (lambda names: calls(names["get_batch"], "train"), "get_batch('train')"),
        (lambda names: names["batches"](3), "held = batches(10**9); next(held)"),
    ],
)
def test_the_process_exits_in_the_middle_of_an_epoch(tmp_path, pipeline_of, use):
    patched(tmp_path, pipeline_of)
    command = [sys.executable, "-c", f"from data import *; {use}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=30)
    assert (done.returncode, done.stderr) == (0, b"")


def test_what_cannot_be_patched_is_still_given_as_code_that_runs(tmp_path):
    assert "not a mechanical one" in patched(tmp_path, lambda _: map(str, range(3)))
    code = tunables(map(str, range(3)))[0].code.replace("{}", "2")
    seen = []
    exec(code.replace("...", "seen.append(batch)"), {"loader": range(3), "seen": seen})
    assert seen == [0, 1, 2]


def test_a_path_among_the_arguments_is_not_written_out():
    (found,) = tunables(calls(textwrap.dedent, "https://host/?key=hunter2"))
    assert ("hunter2" in found.code, found.rewrites) == (False, ())


def test_a_function_that_calls_itself_is_not_patched(tmp_path):
    source = "def fetch(deep):\n    return fetch(False) if deep else 0\n"
    assert (
        patched(tmp_path, lambda names: calls(names["fetch"], True), source) == "fetch calls itself"
    )

"""Patches for the stages of tf.data and Grain give what `configure` does."""

import runpy
import subprocess

import pytest

from feedrate.agent.loaders.loader import loader_for, loader_of_library
from feedrate.agent.patches import Patches
from feedrate.diagnosis.fixes import Change, Edit
from feedrate.diagnosis.handover.source_file import Sources, UnclearError
from feedrate.diagnosis.handover.written_fix import WrittenFix
from feedrate.model import patch

TF = "import tensorflow as flow\ndef double(x):\n    return x * 2\nD = flow.data.Dataset\n"
CHAIN = "data = (\n    D.range(8)\n    .map(double)  # slow\n    .batch(2)\n)\n"
# tf.data makes a map parallel by itself, unless it has a state.
DRAWING = "double = lambda x: 2 * x + flow.random.uniform([], 0, 1, flow.int64)\n"
GRAIN = "import grain\nsource = grain.MapDataset.range(8)\n"


def patched(folder, library, text, kind):
    """The file's new text, its pipeline then, and the one with the same settings."""
    pytest.importorskip(library)
    path, patches = folder / "data.py", Patches()
    path.write_text(text)
    loader_of_library(library).note_origins(patches)
    try:
        pipeline = runpy.run_path(str(path))["data"]
    finally:
        patches.undo()
    loader = loader_for(pipeline)
    tunable = next(each for each in loader.tunables(pipeline) if each.kind == kind)
    value = 3 if tunable.to is None else tunable.to
    change = Change({**tunable.also, tunable.setting: value}, (Edit(tunable, value),))
    fix = WrittenFix(Sources(began=float("inf")), [])
    fix.add(change, [])
    changes = (patch.FileChange(f.path, f.data, data) for f, data in fix.changed_files().items())
    diff = patch.encode(patch.Patch(tuple(changes)), str(folder))
    subprocess.run(["git", "apply"], input=diff, cwd=folder, check=True)
    again = runpy.run_path(str(path))["data"]
    return path.read_text(), again, loader.configure(pipeline, change.settings)


@pytest.mark.parametrize(
    ("code", "kind", "old", "new"),
    [
        (CHAIN, "threads", "(double)", "(double, num_parallel_calls=3)"),
        (
            DRAWING + CHAIN,
            "tuned-threads",
            "(double)",
            "(double, num_parallel_calls=flow.data.AUTOTUNE)",
        ),
        (
            CHAIN,
            "waiting-threads",
            "(double)",
            "(double, num_parallel_calls=3, use_unbounded_threadpool=True)",
        ),
        (CHAIN, "prefetch", ".batch(2)", ".batch(2)\n    .prefetch(3)"),
        ("data = D.range(8).map(double).batch(2)", "cache", ".batch(2)", ".batch(2).cache()"),
        ("data = D.range(8).map(double).prefetch(1)", "prefetch", "(1)", "(3)"),
        ("data = D.range(8).map(double, 2)", "threads", ", 2)", ", 3)"),
        (
            "data = D.range(3).interleave(D.range, 1)",
            "threads",
            "(D.range, 1)",
            "(D.range, 3, num_parallel_calls=3)",
        ),
    ],
)
def test_a_stage_of_tf_data_is_patched(tmp_path, code, kind, old, new):
    text, again, configured = patched(tmp_path, "tensorflow", TF + code, kind)
    assert text == TF + code.replace(old, new)
    assert str(list(again)) == str(list(configured))


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("data = D.range(8)\nfor _ in range(2):\n    data = data.map(double)", "threads"),
        ("data = D.range(8).map(double).batch(2)", "batch-first"),
        ("data = D.range(8).shuffle(8).map(double)", "cache"),
    ],
)
def test_a_change_that_is_not_mechanical_has_no_patch(tmp_path, code, kind):
    with pytest.raises(UnclearError, match="not a mechanical one"):
        patched(tmp_path, "tensorflow", TF + code, kind)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("data = source.to_iter_dataset().batch(2)", "threads"),
        ("data = source.to_iter_dataset(grain.ReadOptions(1, 1))", "threads"),
        ("data = source.to_iter_dataset().batch(2)", "processes"),
        (
            "data = grain.DataLoader(data_source=[1], sampler=grain.samplers.SequentialSampler(1))",
            "processes",
        ),
    ],
)
def test_grain_is_patched(tmp_path, code, kind):
    _, again, configured = patched(tmp_path, "grain", GRAIN + code, kind)
    settings = loader_for(again).settings
    assert settings(again) == settings(configured)
    assert 3 in settings(again).values()

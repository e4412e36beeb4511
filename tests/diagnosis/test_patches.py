"""Patches apply with the real tools, give the proven settings, and change nothing else."""

import ast
import os
import random
import subprocess
import time

import pytest

from feedrate.api.patch_file import PatchFile
from feedrate.diagnosis.handover.drafts import Handover
from feedrate.model.diagnosis import Diagnosis
from feedrate.model.patch import NOTHING_PROVEN, FileChange, Patch
from feedrate.model.run import Run
from tests.diagnosis.fixed_script import IMPORT, Script, apply, handed_over

TOOLS = [("git", "apply"), ("patch", "-p1")]
SUBCLASS = "class Own(DataLoader):\n    def __init__(self, data, **more):\n        super().__init__"
MAKE = "def make(data, n=0):\n    return DataLoader(data, num_workers=n)\n"


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


@pytest.mark.parametrize(
    ("before", "old", "new"),
    [
        ("DataLoader()", "()", "(num_workers=6)"),
        ("DataLoader([], 4, 0)", "0", "6"),
        ("DataLoader(([]))  # (why)", "([])", "([]), num_workers=6"),
        ("DataLoader([],)", "[],", "[], num_workers=6,"),
        ("DataLoader(\n    [], 4\n)", "4", "4, num_workers=6"),
        ("DataLoader(\n    [],\n    4,  # a, b\n)", "b\n", "b\n    num_workers=6,\n"),
        ("DataLoader(\n\t[],\n\t4  # )\n)", "4  # )", "4,  # )\n\tnum_workers=6"),
        ("DataLoader([],\n           4)", "4", "4,\n           num_workers=6"),
        ("from loaders import DataLoader as DL\nDL([])", "[]", "[], num_workers=6"),
        ("N = 0  # so far\nDataLoader([], num_workers=N)\nprint(N)", "0", "6"),
        ("N: int = 0\nDataLoader([], num_workers=N, persistent_workers=N > 9)", "0", "6"),
        ("class CFG:\n    n = 0\n    size = 4\nDataLoader([], CFG.size, CFG.n)", "0", "6"),
        ("C = {'n': 0, 'size': 4}\nDataLoader([], C['size'], C['n'])", "0", "6"),
        ("more = dict(num_workers=0)\nDataLoader([], **more)", "0", "6"),
        ("more = {'batch_size': 4}\nDataLoader([], **more)", "**more", "**more, num_workers=6"),
        (MAKE + "make([1], 0)\nmake([2], 0)", "[1], 0", "[1], 6"),
        (MAKE + "make([1])\nmake([2])", "[1]", "[1], n=6"),
        (MAKE + "make([1], len(''))\nmake([2])", "len('')", "6"),
        (SUBCLASS + "(data, **more)\nOwn([1])\nOwn([2])", "[1]", "[1], num_workers=6"),
        (SUBCLASS + "(data, num_workers=0)\nOwn([])", "=0", "=6"),
        # The keyword is dropped on its way, so it is given where it arrives.
        (SUBCLASS + "(data)\nOwn([], num_workers=2)", "(data)", "(data, num_workers=6)"),
        (
            SUBCLASS + "(data, **(more if data else {}))\nOwn([], num_workers=2)",
            "(more if data else {})",
            '({**(more if data else {}), "num_workers": 6})',
        ),
        (
            "class Own(DataLoader):\n    def __init__(self):\n"
            "        DataLoader.__init__(self, [], 4, 0)\nOwn()",
            "0",
            "6",
        ),
        (
            "class Data:\n    def __init__(self, n=0):\n        self.n = n\n    def train(self):\n"
            "        return DataLoader([], num_workers=self.n)\nData().train()",
            "Data()",
            "Data(n=6)",
        ),
        # What also feeds another loader, or may be set unseen, is left as it is.
        ("N = 0\nDataLoader([1], num_workers=N)\nDataLoader([2], 1, N)", "=N", "=6"),
        ("N = 0\nexec('N = 0')\nDataLoader([], num_workers=N)", "=N", "=6"),
        ("N = 0\ndef f():\n    global N\n    N = 0\nf()\nDataLoader(num_workers=N)", "=N", "=6"),
        ("N = 0\nDataLoader([], num_workers=N * 2)", "N * 2", "6"),
        (
            "more = dict(num_workers=0)\nDataLoader([1], **more)\nDataLoader([2], **more)",
            "[1], **more",
            '[1], **{**more, "num_workers": 6}',
        ),
        (
            "more = {}\nmore.update(num_workers=1)\nDataLoader(**more)",
            "**more",
            '**{**more, "num_workers": 6}',
        ),
        (
            "class Data:\n    def __init__(self):\n        self.n = 0\n    def train(self):\n"
            "        DataLoader([], num_workers=self.n)\n    def val(self):\n"
            "        DataLoader([], 1, self.n)\nd = Data()\nd.train()\nd.val()",
            "=self.n",
            "=6",
        ),
    ],
)
def test_only_the_value_for_this_loader_is_changed(script, before, old, new):
    assert before.count(old) == 1
    script.write(before)
    others = script.settings()[1:]
    assert script.fix(num_workers=6).text == before.replace(old, new)
    assert script.settings()[1:] == others


def test_what_needs_workers_spares_a_helpers_other_callers(script):
    script.write(MAKE + "make([1], 0)\nmake([2], 0)")
    fixed = script.fix(num_workers=6, persistent_workers=True)
    assert [each.code for each in fixed.finding.edits] == [
        "make(..., n=6)",
        "DataLoader(..., persistent_workers=n > 0)",
    ]
    assert fixed.finding.edits[1].note == "This is for each call of make: train.py:4, train.py:5."


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("given = [[], 1, 0]\nDataLoader(*given)", "unpacks its arguments"),
        ("a = b = {}\nDataLoader(**a.copy(), **b.copy())", "unpacks its arguments"),
        ("loader = DataLoader([])\nloader.num_workers = 0", "sets num_workers again"),
        ("DataLoader(x for x in [])", "bare generator"),
        ("eval('DataLoader([])')", "is not a file"),
    ],
)
def test_there_is_no_patch_where_the_source_leaves_doubt(script, code, reason):
    script.write(code)
    fixed = script.fix(num_workers=6)
    assert (fixed.text, reason in fixed.patch.why_none) == (code, True)
    assert "num_workers=6" in fixed.finding.fix


def test_a_file_that_changed_during_the_run_is_not_patched(script):
    script.write("DataLoader([])")
    tunables, handover = script.loaders()[0], Handover([])
    time.sleep(0.05)
    script.write("DataLoader([], 2)")
    handed_over({"num_workers": 6}, tunables, handover)
    assert handover.patch.why_none.endswith("train.py has changed since the command began")


@pytest.mark.parametrize(
    ("is_a_source", "code"), [(True, "n = 6"), (False, "DataLoader(..., num_workers=6)")]
)
def test_a_default_is_changed_only_where_it_is_known_to_have_been_used(script, is_a_source, code):
    script.write("import atexit\n" + MAKE + "atexit.register(make, [])")
    tunables, handover = script.loaders()[0], Handover([], has_defaults=is_a_source)
    assert handed_over({"num_workers": 6}, tunables, handover).fix == code
    apply(handover.patch, script.folder)
    assert script.settings()[0]["num_workers"] == 6


def test_a_fix_for_several_loaders_is_made_to_each(script):
    script.write("DataLoader([1])\nDataLoader([2], num_workers=0)\nDataLoader([3])")
    (first, second, _), handover = script.loaders(), Handover([])
    handed_over({"num_workers": 6}, first, handover, [second])
    apply(handover.patch, script.folder)
    assert [each["num_workers"] for each in script.settings()] == [6, 6, 0]


def random_call(rng):
    """Its lines, with a value for the workers or none."""
    words = [
        "['é€#)', (1,)]",
        *rng.sample(["batch_size=(4)", "pin_memory = False"], rng.randrange(3)),
    ]
    words += rng.choice([[], ["num_workers=0"], ["num_workers=(1 -\n 1)"], ["**{}"]])
    indent = rng.choice(["\t", "  ", "        "])

    def gap():
        return rng.choice(["", " ", f"\n{indent}", f"  # é, (\n{indent}", f" \\\n{indent}"])

    inside = gap() + f"{gap()},{gap()}".join(words) + rng.choice(["", ",", f"{gap()},"]) + gap()
    return rng.choice(["", "é = 'ü€'; ", "\f\n"]) + f"loader = DataLoader({inside})"


@pytest.mark.parametrize("seed", range(40))
def test_any_formatting_is_kept(script, seed):
    rng = random.Random(seed)
    encoding, newline = rng.choice(["utf-8", "utf-8-sig", "cp1252"]), rng.choice(["\n", "\r\n"])
    head = "# coding: cp1252\n" * (encoding == "cp1252")
    text = head + IMPORT + random_call(rng) + rng.choice(["", "\n", "  # end\nx = 1"])
    script.path = script.folder / rng.choice(["train.py", "my dir/é t.py", 'a"b\\c.py'])
    script.path.parent.mkdir(exist_ok=True)
    script.path.write_bytes(text.replace("\n", newline).encode(encoding))
    fixed = script.fix(tool=rng.choice(TOOLS), num_workers=6, persistent_workers=True)
    assert fixed.patch.changes
    after = script.path.read_bytes()
    assert after == fixed.patch.changes[0].after
    assert after.count(b"\n") == after.count(newline.encode())
    assert after.endswith(b"\n") == text.endswith("\n")
    # All of the old text is still there, in its order.
    rest = iter(after.decode(encoding))
    assert all(each in rest for each in text.replace("=0", "=").replace("1 -\n 1", ""))
    assert len(ast.parse(after).body) == len(ast.parse(text).body)


@pytest.mark.parametrize("tool", TOOLS)
def test_a_patch_applies_in_a_subfolder_of_a_repository(script, tool):
    subprocess.run(["git", "init", "-q", script.folder.parent], check=True)
    script.write("DataLoader([])\n")
    assert script.fix(tool=tool, num_workers=6).text == "DataLoader([], num_workers=6)\n"


def saved(file, fix):
    run = Run(
        command=[],
        started="",
        machine=None,
        diagnosis=Diagnosis(verdict="unknown", stall_share=None),
    )
    return file.save(fix, run).diagnosis.patch


def test_the_file_holds_the_latest_reports_patch_or_is_not_there(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    source, file = tmp_path / "work" / "a.py", PatchFile("my fix.diff")
    source.write_text("a\n")
    fix = Patch((FileChange(str(source), b"a\n", b"b\n"),), flag=("-j", "6"))
    assert saved(file, fix).endswith("git apply 'my fix.diff' and add -j 6 to the command")
    source.write_text("b\n")
    assert saved(file, fix).endswith("the file has changed since)")
    assert saved(file, NOTHING_PROVEN).endswith("proven. The earlier my fix.diff was removed.")
    outside = Patch((FileChange(str(tmp_path / "a.py"), b"a\n", b"b\n"),))
    assert saved(file, outside).endswith("a.py is outside the working folder.")
    assert os.listdir() == ["a.py"]

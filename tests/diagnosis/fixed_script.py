"""Run a script on a small library of loaders, hand a change over, apply it, and run it again."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass

import msgspec

from feedrate.agent.profile import Tunable
from feedrate.diagnosis.fixes import Change, Edit
from feedrate.diagnosis.handover.drafts import Draft, Handover
from feedrate.model import patch
from feedrate.model.diagnosis import Diagnosis, Finding, Proof
from feedrate.model.result import Estimate

# It refuses what PyTorch's does, and prints its settings and its tunables.
LIBRARY = """
import dataclasses, json
from feedrate.agent.arguments import argument
from feedrate.agent.loaders.loader import note_making
from feedrate.agent.patches import Patches
from feedrate.agent.profile import Tunable

KINDS = {"num_workers": "processes", "prefetch_factor": "prefetch",
         "persistent_workers": "persistence", "pin_memory": "pinning"}

class DataLoader:
    def __init__(self, dataset=None, batch_size=1, num_workers=0, *, pin_memory=False,
                 prefetch_factor=None, persistent_workers=False):
        assert type(num_workers) is int
        assert num_workers or not (persistent_workers or prefetch_factor)
        self.num_workers, self.persistent_workers = num_workers, persistent_workers
        self.prefetch_factor = prefetch_factor or (2 if num_workers else None)
        self.pin_memory = pin_memory

def show(made, *_):
    found = [Tunable(kind, name, getattr(made, name), "", argument=argument(made, name))
             for name, kind in KINDS.items()]
    print("LOADER", json.dumps(list(map(dataclasses.asdict, found))))

note_making(Patches(), DataLoader)
Patches().after(DataLoader, "__init__", show)
"""
START_UP = """
import argparse, sys
from feedrate.agent import command_line
command_line.watch_argparse(argparse, sys.argv)
"""
IMPORT = "from loaders import DataLoader\n"


def handed_over(values, tunables, handover, others=()):
    """`values` are by the tunables' settings."""
    by_name = {each.setting: each for each in reversed(tunables)}
    change = Change(values, tuple(Edit(by_name[name], each) for name, each in values.items()))
    proof = Proof(speedup=Estimate(2.0, 1.9, 2.1), data="identical")
    finding = Finding(cause="x", evidence="", fix=change.code, settings=values, proof=proof)
    draft = Draft.of(finding, change, change, tunables)
    diagnosis = Diagnosis(verdict="input-bound", stall_share=0.5, findings=[draft])
    return handover.finish(diagnosis, others).findings[0]


def apply(fix, folder, tool=("git", "apply")):
    encoded = patch.encode(fix, str(folder))
    subprocess.run(tool, input=encoded, cwd=folder, check=True, capture_output=True, timeout=30)


@dataclass
class Fixed:
    finding: Finding
    patch: patch.Patch
    text: str


class Script:
    def __init__(self, root):
        self.folder, library = root / "work", root / "site-packages"
        self.folder.mkdir()
        library.mkdir()
        (library / "loaders.py").write_text(LIBRARY)
        (library / "sitecustomize.py").write_text(START_UP)
        paths = [str(library), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._env = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
        self.path = self.folder / "train.py"

    def write(self, text):
        self.path.write_text(IMPORT + textwrap.dedent(text).lstrip("\n"))

    def loaders(self, *words):
        """The tunables of each that it makes."""
        command = [sys.executable, os.path.relpath(self.path, self.folder), *words]
        done = subprocess.run(
            command, cwd=self.folder, env=self._env, capture_output=True, text=True, timeout=100
        )
        assert done.returncode == 0, done.stderr
        lines = (line[7:] for line in done.stdout.splitlines() if line.startswith("LOADER "))
        return [msgspec.convert(json.loads(line), list[Tunable]) for line in lines]

    def settings(self, *words):
        return [{each.setting: each.now for each in found} for found in self.loaders(*words)]

    def fix(self, *words, command=None, tool=("git", "apply"), **values):
        """For its first loader. The flag and the patch must give all of it, and each run alone."""
        tunables = self.loaders(*words)[0]
        time.sleep(0.001)
        handover = Handover(command or ["python", self.path.name, *words])
        finding = handed_over(values, tunables, handover)
        flag = finding.flag or []
        if flag:
            self.loaders(*words, *flag)
        if handover.patch.changes:
            apply(handover.patch, self.folder, tool)
            if flag:
                self.loaders(*words)
        if handover.patch.changes or handover.patch.why_none == "the fix is all in the flag":
            assert values.items() <= self.settings(*words, *flag)[0].items()
        assert "feedrate itself" not in (handover.patch.why_none or "")
        text = self.path.read_bytes().decode(errors="replace").removeprefix(IMPORT)
        return Fixed(finding, handover.patch, text)

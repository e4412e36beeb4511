"""The agent in a training environment that has its framework, and nothing of feedrate's."""

import ast
import importlib.metadata
import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import feedrate.agent

AGENT = Path(feedrate.agent.__file__).parent
# What a loader's modules may import, by the first part of their path below loaders/.
SERVED = {
    "torch": {"torch"},
    "torchdata": {"torchdata"},
    "tf_data": {"tensorflow", "numpy", "google"},
    "grain": {"grain"},
    "accelerate": {"accelerate"},
    "keras_dataset": {"keras"},
    "keras_fit": {"keras", "numpy"},
    "litdata": {"litdata"},
    "ray_data": {"ray"},
    "ray_stages": {"ray"},
    "timm": {"timm", "torch"},
    "transformers": {"transformers", "torch"},
    "webdataset": {"webdataset", "torch"},
}

TORCH = """
    import time, torch

    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 256

        def __getitem__(self, index):
            time.sleep(0.004)
            return torch.full((3,), float(index)), index

    if __name__ == "__main__":
        loader = torch.utils.data.DataLoader(Slow(), batch_size=8, shuffle=True)
        while True:
            for batch in loader:
                time.sleep(0.01)
"""
TENSORFLOW = """
    import time, tensorflow as tf

    def fetch(index):
        time.sleep(0.004)
        return index

    dataset = tf.data.Dataset.range(256)
    dataset = dataset.map(lambda index: tf.numpy_function(fetch, [index], tf.int64)).batch(8)
    while True:
        for batch in dataset:
            time.sleep(0.01)
"""


def nodes():
    for path in sorted(AGENT.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            yield path.relative_to(AGENT), node


def test_the_agent_imports_only_the_standard_library_and_the_library_that_a_loader_serves():
    foreign = []
    for path, node in nodes():
        names = [each.name for each in node.names] if isinstance(node, ast.Import) else []
        names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
        library = Path(path.parts[1]).stem if path.parts[0] == "loaders" else None
        allowed = sys.stdlib_module_names | SERVED.get(library, set())
        foreign += [(str(path), name) for name in names if name.split(".")[0] not in allowed]
    assert foreign == []


def test_the_agent_makes_no_call_that_is_valid_only_after_python_3_9():
    """Ruff checks its syntax."""
    newer = []
    for path, node in nodes():
        if isinstance(node, ast.Call):
            words = {keyword.arg for keyword in node.keywords} & {"kw_only", "slots", "strict"}
            is_check = getattr(node.func, "id", None) in ("isinstance", "issubclass")
            if words or (is_check and isinstance(node.args[1], ast.BinOp)):
                newer.append(f"{path}:{node.lineno}")
        elif isinstance(node, ast.alias) and node.name in ("TypeAlias", "pairwise", "ParamSpec"):
            newer.append(f"{path}:{node.lineno}")
    assert newer == []


def python_with_only(package, folder):
    """A new environment, into which the package and what it requires are linked."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    names = list(importlib.metadata.packages_distributions()[package])
    for name in names:
        distribution = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
        for needed in map(Requirement, distribution.requires or ()):
            is_needed = needed.marker is None or needed.marker.evaluate({"extra": ""})
            names += [needed.name] if is_needed and needed.name not in names else []
    return folder / "bin" / "python"


@pytest.mark.parametrize(
    ("package", "script", "lacking"),
    [("torch", TORCH, ["numpy"]), ("tensorflow", TENSORFLOW, [])],
    ids=["torch", "tensorflow"],
)
def test_diagnose_proves_a_fix_where_only_the_framework_is_installed(
    shell, tmp_path, package, script, lacking
):
    python = python_with_only(package, tmp_path / "training")
    look = "import sys, importlib.util as u; print([n for n in sys.argv[1:] if u.find_spec(n)])"
    names = [package, "feedrate", "msgspec", "psutil", "threadpoolctl", "cloudpickle", *lacking]
    found = subprocess.check_output([python, "-c", look, *names], text=True, timeout=60)
    assert found == f"{[package]}\n"
    shell.write("train.py", script)
    done = shell.run("diagnose", "--stop", "--json", "--", python, "train.py")
    assert done.returncode == 0, done.stderr
    finding = json.loads(done.stdout)["diagnosis"]["findings"][0]
    assert finding["cause"] == "blocking-io"
    assert finding["proof"]["speedup"]["low"] > 1

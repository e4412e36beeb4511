"""`compare` of two checkouts, with real processes: each side must import its own code."""

import os
import re
import shlex
import subprocess
import sys

import pytest

import feedrate
from feedrate.timing.pairing import Pairing

IMPORTING = "from proj import make"
IMPORTING_LATE = "def make():\n    import os, proj\n    yield from proj.make()"
# What `pip install -e` leaves for a flat project: a hook, and nothing on the search path.
HOOK = """
import importlib.machinery, sys

class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.machinery.PathFinder.find_spec(name, [{!r}]) if name == "proj" else None

sys.meta_path.append(Finder)
"""


class AcceptedError(Exception):
    pass


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Nothing is timed: a comparison that gets that far has been accepted."""

    def accept(_):
        raise AcceptedError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Pairing, "run", accept)


def write(path, text):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


def checkout(root, version, package="src/proj/__init__.py", file="data.py", source=IMPORTING):
    write(f"{root}/{package}", f"def make():\n    return range({version})\n")
    write(f"{root}/{file}", source)
    return f"{root}/{file}:make"


def refusal(*sources, **options):
    with pytest.raises(feedrate.FeedrateError, match="would not be compared") as caught:
        feedrate.compare(*sources, **options)
    return str(caught.value)


def accepts(*sources, **options):
    with pytest.raises(AcceptedError):
        feedrate.compare(*sources, **options)


def suggested(message):
    old, new = re.findall(r"PYTHONPATH=('.*?'|\S+)", message)
    paths = [{"PYTHONPATH": shlex.split(each)[0]} for each in (old, new)]
    return {"env": paths[0], "candidate_env": paths[1]}


@pytest.mark.parametrize(
    ("install", "source"),
    [("path", IMPORTING_LATE), ("hook", IMPORTING), ("hook", IMPORTING_LATE), ("copy", IMPORTING)],
    ids=["path, late", "hook", "hook, late", "copy"],
)
def test_one_installed_package_is_refused_with_a_remedy_that_works(monkeypatch, install, source):
    sides = checkout("my old", 1, source=source), checkout("new", 2, source=source)
    site = "new/.venv/lib/site-packages"
    if install == "hook":
        write(f"{site}/sitecustomize.py", HOOK.format(os.path.abspath("new/src")))
    elif install == "copy":
        checkout(site, 2, "proj/__init__.py")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("new/src" if install == "path" else site))
    message = refusal(*sides)
    assert "The baseline imports proj" in message
    accepts(*sides, **suggested(message))


@pytest.mark.parametrize("package", ["proj/__init__.py", "proj.py"])
def test_a_worktree_inside_the_checkout_of_a_flat_project_is_refused(package):
    new = checkout("repo", 1, package, "bench/data.py")
    git = ["git", "-C", "repo", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in ("init -q", "add .", "commit -qm old", "worktree add -q .trees/old"):
        subprocess.run([*git, *words.split()], check=True)
    checkout("repo", 2, package, "bench/data.py")
    sides = "repo/.trees/old/bench/data.py:make", new
    message = refusal(*sides, env={"PYTHONPATH": "repo"})
    assert suggested(message)["env"] == {"PYTHONPATH": "repo/.trees/old"}
    accepts(*sides, **suggested(message))


@pytest.mark.parametrize("source", ["from proj.rows import make", IMPORTING_LATE])
def test_a_candidate_that_runs_the_baselines_namespace_package_is_refused(source):
    old, new = (checkout(f"v{n}", n, "src/proj/rows.py", source=source) for n in (1, 2))
    assert "The candidate imports proj" in refusal(old, new, env={"PYTHONPATH": "v1/src"})


def test_one_source_is_refused_if_its_two_paths_lead_to_one_package():
    checkout("old", 1), checkout("new", 2)
    installed = {"PYTHONPATH": "new/src"}
    paths = {"env": {"PYTHONPATH": "old:new/src"}, "candidate_env": {"PYTHONPATH": "new:new/src"}}
    accepts("proj:make", **suggested(refusal("proj:make", **paths)))
    write("data.py", IMPORTING)
    refusal("data.py:make", env=installed, candidate_env={"PYTHONPATH": "new:new/src"})


def test_functions_are_checked_too():
    sides = checkout("old", 1), checkout("new", 2)
    refusal(*sides, micro=True, env={"PYTHONPATH": "new/src"})


def test_a_package_that_is_the_same_in_both_checkouts_may_be_shared():
    accepts(checkout("old", 1), checkout("new", 1), env={"PYTHONPATH": "new/src"})


def test_files_may_share_a_helper_that_only_one_of_them_has_beside_it():
    write("old/data.py", IMPORTING)
    accepts("old/data.py:make", checkout("new", 2, "proj.py"), env={"PYTHONPATH": "new"})


def test_a_folder_with_a_librarys_name_is_no_version_of_it():
    source = "import msgspec\nmake = range(9)"
    accepts(*(checkout(f"v{n}", n, "src/msgspec/mine.py", source=source) for n in (1, 2)))


def test_one_source_may_be_compared_under_another_interpreter_or_an_added_library():
    source = checkout("new", 2, "proj.py")
    write("extra/other.py", "")
    accepts(source, candidate_python=sys.executable, candidate_env={"PYTHONPATH": "extra"})

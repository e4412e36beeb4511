"""Send the user's Python files to the nodes, and find them there."""

import filecmp
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedrate.agent.case import Case, Source
from feedrate.agent.errors import UsageError
from feedrate.agent.trial.sources import LiveSource, NamedSource

# Below the top of Ray's working folder, where a user's file could hide a module of the actor's.
SENT_FOLDER = "feedrate-source"
# Half of what Ray accepts.
MOST_BYTES = 50_000_000


def code_folder(given: Any, source: Source) -> str | None:
    """The folder from which the source imports the user's own modules."""
    if isinstance(source, NamedSource):
        if source.is_file:
            return os.path.dirname(source.location)
        return _folder_of_module(source.location.partition(".")[0])
    if not isinstance(source, LiveSource):
        return None
    name = getattr(getattr(given, "func", given), "__module__", None) or "__main__"
    file = getattr(sys.modules.get(name), "__file__", None)
    if file is None:  # a notebook, or a built-in type
        return os.getcwd() if any(Path().glob("*.py")) else None
    path = Path(file).absolute()
    if _is_installed(path):
        return None
    depth = name.count(".") + (path.name == "__init__.py")
    return str(path.parents[min(depth, len(path.parents) - 1)])


def _folder_of_module(top: str) -> str | None:
    for folder in map(os.path.abspath, ["", *sys.path]):
        if Path(folder, f"{top}.py").is_file() or any(Path(folder, top).rglob("*.py")):
            return None if _is_installed(Path(folder)) else folder
    return None


def _is_installed(path: Path) -> bool:
    """Such code is not sent: each node has its own, built for its own interpreter."""
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or bool({"site-packages", "dist-packages"} & {*path.parts})


def stage(folder: str, working_dir: str) -> None:
    """Copy only the code: the data, checkpoints and keys beside it are not for sending."""
    files = list(_python_files(Path(folder), 0))
    if sum(file.stat().st_size for file in files) > MOST_BYTES:
        raise UsageError(
            f"The Python files in {folder} are over {MOST_BYTES // 10**6} MB, too much to send "
            "to the nodes. Move the source to a folder of its own."
        )
    for file in files:
        copy = Path(working_dir, SENT_FOLDER, file.relative_to(folder))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _python_files(folder: Path, depth: int) -> Iterator[Path]:
    try:
        entries = [each for each in os.scandir(folder) if not each.name.startswith(".")]
    except OSError:
        return
    if depth and any(each.name in ("pyvenv.cfg", "conda-meta") for each in entries):
        return
    files = [each for each in entries if each.name.endswith(".py") and each.is_file()]
    yield from (Path(each) for each in files if os.access(each, os.R_OK))
    # Two levels without any code are data, which may be millions of files.
    if files or depth < 2:
        for each in entries:
            if each.name.isidentifier() and each.is_dir(follow_symlinks=False):
                yield from _python_files(Path(each), depth + 1)


class NodeCode:
    """Where a node runs the user's code from.

    A node that has the very same files at the same path, as on a shared file system, uses those,
    so that whatever lies beside them is found too.
    """

    def __init__(self, code_folder: str | None, working_folder: str) -> None:
        sent = Path(SENT_FOLDER).absolute()
        is_there = code_folder is None or _has_the_same(code_folder, sent)
        self._folder = code_folder if is_there else str(sent)
        self._own_paths = tuple(map(os.path.abspath, sys.path))
        self._works_in_code_folder = code_folder == working_folder
        self._working_folder = working_folder
        if not os.path.isdir(working_folder):
            self._working_folder = self._folder or os.getcwd()

    def working_folder(self, case: Case) -> str:
        """A module is looked for there first, so the node's own copy must not be."""
        is_module = isinstance(case.source, NamedSource) and not case.source.is_file
        if is_module and self._works_in_code_folder and self._folder:
            return self._folder
        return self._working_folder

    def localised(self, case: Case) -> Case:
        source = case.source
        if isinstance(source, LiveSource):
            # The controller's paths name its own interpreter's packages, so they come last.
            paths = filter(None, (self._folder, *self._own_paths, *source.sys_path))
            return replace(case, source=replace(source, sys_path=tuple(paths)))
        if not isinstance(source, NamedSource) or not self._folder:
            return case
        if source.is_file:
            location = os.path.join(self._folder, os.path.basename(source.location))
            return replace(case, source=replace(source, location=location))
        if self._works_in_code_folder:
            return case
        env = dict(case.process.env)
        others = env.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (self._folder, others)))
        return replace(case, process=replace(case.process, env=tuple(env.items())))


def _has_the_same(folder: str, sent: Path) -> bool:
    names = [file.relative_to(sent) for file in sent.rglob("*.py")]
    return len(filecmp.cmpfiles(folder, sent, names, shallow=False)[0]) == len(names)

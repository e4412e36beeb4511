"""Refuse to compare two checkouts unless each side imports its own checkout's code.

A project that is installed, or on `PYTHONPATH`, is one copy for both sides. They would then time
the same code and pass any gate.
"""

import contextlib
import filecmp
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path

from feedrate.agent.case import Case
from feedrate.agent.errors import CaseSkippedError, FeedrateError, UsageError
from feedrate.agent.messages import Modules
from feedrate.agent.trial.sources import SCRIPT_NAME, NamedSource
from feedrate.microbench.micro.micro_trial import MicroSource
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError

_ROOT_MARKS = (".git", ".hg", "pyproject.toml", "setup.py")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
# Where a checkout may keep its packages: flat, in `src` or the like, and as parts of a monorepo.
_PACKAGE_FOLDERS = ("*/", "*/src/", "packages/*/", "packages/*/src/", "libs/*/", "libs/*/src/")
_IMPORT = re.compile(
    r"\bfrom\s+(\w+)[\w.]*\s+import\b|(?:^|[;:])\s*import\s+([\w.]+(?:[\w .]*,\s*[\w.]+)*)"
    r"|\bimport_module\(\s*[\"'](\w+)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class _Side:
    # Its checkout. None where only the other side has one.
    root: Path | None
    file: Path | None
    modules: Modules

    @cached_property
    def folders(self) -> list[Path]:
        """Those of its checkout that may be meant to be on the search path."""
        if (root := self.root) is None:
            return []
        found = [
            root,
            *(each for pattern in _PACKAGE_FOLDERS for each in sorted(root.glob(pattern))),
        ]
        found += [each for each in (self.file.parents if self.file else ()) if root in each.parents]
        return [each for each in found if not (each / "__init__.py").exists()]


def check_own_code(cases: Sequence[Case], runner: Runner, seconds: float) -> None:
    """The baseline's case and the candidate's. Each is set up once more, within `seconds`."""
    files = [_file(case) for case in cases]
    roots = _roots_of_files(*files) or _roots_on_path(*cases)
    if not roots:
        return
    old, new = (
        _Side(root, file, _modules(case, runner, seconds))
        for root, file, case in zip(roots, files, cases, strict=True)
    )
    for role, side, other in (("baseline", old, new), ("candidate", new, old)):
        for name, used in _imports(side, other):
            if _is_foreign(name, used, side, other):
                raise UsageError(_refusal(role, name, used, old, new))


def _file(case: Case) -> Path | None:
    source = case.source.function if isinstance(case.source, MicroSource) else case.source
    if isinstance(source, NamedSource) and source.is_file:
        return Path(source.location).resolve()
    return None


def _roots_of_files(old: Path | None, new: Path | None) -> list[Path | None]:
    if not (old and new) or old.parent == new.parent:
        return []
    shared = Path(os.path.commonpath([old, new]))

    def root(file: Path) -> Path:
        """The outermost project that does not hold both, or else the outermost such folder."""
        own = [each for each in file.parents if shared in each.parents]
        marked = [each for each in own if any((each / mark).exists() for mark in _ROOT_MARKS)]
        return (marked or own or [shared])[-1]

    roots = [root(old), root(new)]
    # A worktree may lie inside the other checkout, and then has the file at the same place.
    for inner, outer in ((0, 1), (1, 0)):
        files = old, new
        if files[outer] == shared / files[inner].relative_to(roots[inner]):
            roots[outer] = shared
    return [*roots]


def _roots_on_path(*cases: Case) -> list[Path | None]:
    """Of one source, which is meant to find another version of the project on each side."""
    old, new = (dict(case.process.env).get("PYTHONPATH", "").split(os.pathsep) for case in cases)
    roots = [
        next((Path(each).resolve() for each in own if each and each not in other), None)
        for own, other in ((old, new), (new, old))
    ]
    return roots if any(roots) else []


def _modules(case: Case, runner: Runner, seconds: float) -> Modules:
    """None are known of a side that cannot be set up, which its first trial will report."""
    failures = TrialFailedError, OutOfTimeError, CaseSkippedError, FeedrateError
    with contextlib.suppress(*failures), runner.start(case, seconds) as trial:
        return trial.prepare().modules
    return Modules()


def _imports(side: _Side, other: _Side) -> Iterator[tuple[str, Path | None]]:
    """What it has imported from outside its checkout, or will once it runs, and from where."""
    if not side.modules.search_path:
        return
    waiting = {*side.modules.files, *(_named_in(side.file) if side.file else ())}
    seen = {*sys.stdlib_module_names, "__main__", SCRIPT_NAME}
    while waiting := waiting - seen:
        seen.add(name := min(waiting))
        used = _place(name, side.modules)
        if used and _is_within(used, side, other):
            waiting.update(each for file in _files(used).values() for each in _named_in(file))
        else:
            yield name, used


def _named_in(file: Path) -> Iterator[str]:
    """A generator's imports, or a worker's, have not run when the trial says what it has loaded."""
    text = file.read_text(errors="replace") if file.suffix == ".py" and file.is_file() else ""
    for match in _IMPORT.finditer(text):
        for each in match[match.lastindex or 0].split(","):
            yield each.split()[0].partition(".")[0]


def _place(name: str, modules: Modules) -> Path | None:
    """A package's folder or a module's file. None if only an editable install's hook knows."""
    file = modules.files.get(name)
    if file is None and (spec := PathFinder.find_spec(name, list(modules.search_path))):
        folders = map(Path, spec.submodule_search_locations or ())
        file = spec.origin or next((str(each) for each in folders if _is_module(each)), None)
    if file is None:
        return None
    path = Path(file).resolve()
    return path.parent if path.stem == "__init__" else path


def _is_within(place: Path, side: _Side, other: _Side) -> bool:
    """One checkout may hold the other, and either may hold an environment."""
    nearest = next((each for each in place.parents if each in (side.root, other.root)), None)
    return (
        nearest is not None
        and nearest == side.root
        and not _LIBRARY_FOLDERS & set(place.relative_to(nearest).parts)
    )


def _own_copy(name: str, used: Path | None, side: _Side, other: _Side) -> Path | None:
    if side.root is None:
        return None
    root, path = side.root, name.replace(".", os.sep)
    places = [folder / each for folder in side.folders for each in (path, f"{path}.py")]
    if used and other.root and _is_within(used, other, side):
        places.insert(0, root / used.relative_to(other.root))
    copies = (each for each in places if _is_module(each) and _is_within(each, side, other))
    return next((each for each in copies if not used or _is_version_of(each, used)), None)


def _is_module(place: Path) -> bool:
    return any(place.glob("*.py")) if place.is_dir() else place.suffix == ".py" and place.exists()


def _is_version_of(copy: Path, used: Path) -> bool:
    """A project's `datasets` folder is no version of the library of that name."""
    if copy.is_dir() != used.is_dir():
        return False
    own, theirs = (
        {each.name for each in place.glob("*.py")} - {"__init__.py"} for place in (copy, used)
    )
    return not _LIBRARY_FOLDERS & set(used.parts) or 2 * len(own & theirs) >= len(own | theirs)


def _is_foreign(name: str, used: Path | None, side: _Side, other: _Side) -> bool:
    """Whether it has a copy of its own, and that would have made a difference."""
    if side.root is None:
        return bool(used and _is_within(used, other, side))
    own = _own_copy(name, used, side, other)
    if own is None:
        return False
    theirs = _own_copy(name, used, other, side)
    if theirs and _files(own).keys() == _files(theirs).keys() and _agree(own, theirs):
        return False
    if used is None:
        return theirs is not None
    # An install leaves some files out, such as C sources, so only each side's own can be trusted.
    is_shared = used == _place(name, other.modules)
    return not _agree(own, used) or (is_shared and theirs is not None)


def _files(place: Path) -> dict[Path, Path]:
    if not place.is_dir():
        return {Path(): place}
    found = (each for each in place.rglob("*") if "__pycache__" not in each.parts)
    return {each.relative_to(place): each for each in found if each.is_file()}


def _agree(first: Path, second: Path) -> bool:
    """In the files that both have."""
    own, other = _files(first), _files(second)
    return all(filecmp.cmp(own[each], other[each], shallow=False) for each in own.keys() & other)


def _refusal(role: str, name: str, used: Path | None, old: _Side, new: _Side) -> str:
    copies = [_own_copy(name, used, old, new), _own_copy(name, used, new, old)]
    folders = [
        shlex.quote(os.path.relpath(copy.parents[name.count(".")])) if copy else "FOLDER"
        for copy in copies
    ]
    return (
        f"The {role} imports {name} from {used or 'wherever it is installed'}, and not from "
        f"{copies[role == 'candidate'] or 'a copy of its own'}, so the two versions would not be "
        f"compared. Give each side its own:\n  --env PYTHONPATH={folders[0]} --candidate-env "
        f"PYTHONPATH={folders[1]}\nA copy in the working folder or beside the source's file comes "
        "before those, and so do some editable installs."
    )

"""Watch the imports of a trial, up to its first item.

The controller cannot know which framework a source uses without running it. So the first trial
stops at that import and asks its fork server to make it, under the variables that the user's code
had set by then. Other installed packages are only timed, since a budget does not count imports.
"""

from __future__ import annotations

import builtins
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..loaders.libraries import PRELOADABLE
from ..messages import Finished, Import, Imported, Importing, NeedsImport, Report, Start
from .writes import files_being_written


class ImportWatch:
    def __init__(self, start: Start, send: Callable[[Report], None], now: Callable[[], float]):
        self.seconds = 0.0
        self._start = start
        self._send = send
        self._now = now
        self._environment = dict(os.environ)
        self._inherited = set(sys.modules)
        self._checked: set[str] = set()
        self._import = builtins.__import__
        self._owner: tuple[int, int] | None = None
        self._timing = False

    def __enter__(self) -> ImportWatch:
        self._owner = (os.getpid(), threading.get_ident())
        builtins.__import__ = self._watched
        return self

    def __exit__(self, *_: object) -> None:
        self._owner = None
        if builtins.__import__ == self._watched:  # unless a library has wrapped it in turn
            builtins.__import__ = self._import

    def _watched(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Any = (),
        level: int = 0,
    ) -> ModuleType:
        arguments = (name, globals, locals, fromlist, level)
        if level or self._owner != (os.getpid(), threading.get_ident()):
            return self._import(*arguments)
        package = name.partition(".")[0]
        if package in PRELOADABLE and package not in self._checked:
            self._checked.add(package)
            self._ask_server(package)
        if self._timing or name in sys.modules or not _is_installed(package):
            return self._import(*arguments)
        self._timing, began = True, self._now()
        self._send(Importing(name))
        try:
            return self._import(*arguments)
        finally:
            self._timing = False
            self.seconds += self._now() - began
            self._send(Imported())

    def _ask_server(self, package: str) -> None:
        """Start the trial again, unless the fork server's import of `package` is the one needed."""
        if self._start.preloaded is None:
            return
        changed = {
            name: os.environ.get(name)
            for name in {*os.environ, *self._environment}
            if os.environ.get(name) != self._environment.get(name)
        }
        made = next((each for each in self._start.preloaded if each.module == package), None)
        if made is None:
            # What the fork server has inherited, another framework imported.
            needed = package not in self._inherited and _is_installed(package)
            # Starting again only saves time, and would cut off a write that this import is in.
            needed = needed and not files_being_written(os.getpid())
        else:
            needed = self._start.match_env and made.env != changed
        if needed:
            self._send(NeedsImport(Import(package, changed, tuple(map(str, sys.path)))))
            self._send(Finished())
            threading.Event().wait()


def _is_installed(package: str) -> bool:
    """Whether a package is a library, rather than the user's own code or absent."""
    if package == "feedrate":
        return True
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return False
    place = (spec.origin or next(iter(spec.submodule_search_locations or ()), "")) if spec else ""
    return "site-packages" in place or "dist-packages" in place

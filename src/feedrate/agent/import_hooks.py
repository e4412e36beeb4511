"""Run a function when a module is, or gets, imported."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, action: Callable[[ModuleType], object]) -> Callable[[], None]:
    """Call `action` once the module has run, or now if it has. Returns a way to cancel.

    An error in `action` is dropped, since it must not fail the user's import.
    """
    finder = _Finder(name, action)
    if (module := sys.modules.get(name)) is not None:
        finder.fire(module)
    else:
        sys.meta_path.insert(0, finder)
    return finder.cancel


class _Finder:
    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name = name
        self._action: Callable[[ModuleType], object] | None = action
        self._asking: set[int] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or threading.get_ident() in self._asking:
            return None
        self._asking.add(threading.get_ident())
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return None
        finally:
            self._asking.discard(threading.get_ident())
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self.fire)  # type: ignore[assignment]
        return spec

    def fire(self, module: ModuleType) -> None:
        action = self._action
        self.cancel()
        if action:
            with contextlib.suppress(Exception):
                action(module)

    def cancel(self) -> None:
        self._action = None
        # A new list, because another thread's import may be part of the way through the old one.
        sys.meta_path = [each for each in sys.meta_path if each is not self]


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, then: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._then = then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)

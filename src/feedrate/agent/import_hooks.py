"""Run a function when a module is, or gets, imported.

Every Python process below a watched command loads this at start-up, so it imports next to nothing.
"""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

_waiting: dict[str, list[Callable[[ModuleType], object]]] = {}
# These are in `sys.modules` already, and still lack some of their names.
_running: set[str] = set()


def when_imported(name: str, action: Callable[[ModuleType], object]) -> Callable[[], None]:
    """Call `action` once the module has run, or now if it has. Returns a way to cancel.

    An error in `action` is dropped, since it must not fail the user's import.
    """
    module = sys.modules.get(name)
    if module is not None and name not in _running:
        _call(action, module)
        return lambda: None
    actions = _waiting.setdefault(name, [])
    actions.append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)

    def cancel() -> None:
        if action in actions:
            actions.remove(action)
        _leave_if_idle()

    return cancel


def _call(action: Callable[[ModuleType], object], module: ModuleType) -> None:
    try:
        action(module)
    except Exception:
        return


def _leave_if_idle() -> None:
    if not any(list(_waiting.values())):
        # A new list, because another thread's import may be part of the way through the old one.
        sys.meta_path = [each for each in sys.meta_path if each is not _FINDER]


class _Finder:
    """Finds nothing itself. It asks the other finders, and stands in for the loader of theirs."""

    def __init__(self) -> None:
        self._asking: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        question = _thread.get_ident(), name
        if not _waiting.get(name) or question in self._asking:
            return None
        self._asking.add(question)
        try:
            finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self._asking.discard(question)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, name: str, loader: Any) -> None:
        self._name = name
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        _running.add(self._name)
        try:
            self._loader.exec_module(module)
        finally:
            _running.discard(self._name)
        actions = _waiting.pop(self._name, [])
        _leave_if_idle()
        for action in list(actions):
            _call(action, module)


_FINDER = _Finder()

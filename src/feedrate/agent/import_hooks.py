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
_noticing: list[Callable[[str], Callable[[ModuleType], object] | None]] = []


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
    _join()

    def cancel() -> None:
        if action in actions:
            actions.remove(action)
        _leave_if_idle()

    return cancel


def before_imports(notice: Callable[[str], Callable[[ModuleType], object] | None]) -> None:
    """From now on, `notice` is given the name of each module that is looked for. It may not raise.

    It may return a function, which is then given the module just before that runs.
    """
    _noticing.append(notice)
    _join()


def _join() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _call(action: Callable[[ModuleType], object], module: ModuleType) -> None:
    try:
        action(module)
    except Exception:
        return


def _leave_if_idle() -> None:
    if not (_noticing or any(list(_waiting.values()))):
        # A new list, because another thread's import may be part of the way through the old one.
        sys.meta_path = [each for each in sys.meta_path if each is not _FINDER]


class _Finder:
    """Finds nothing itself. It asks the other finders, and stands in for the loader of theirs."""

    def __init__(self) -> None:
        self._asking: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        question = _thread.get_ident(), name
        if question in self._asking:
            return None
        early = [action for notice in _noticing if (action := notice(name))]
        if not (early or _waiting.get(name)):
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
            spec.loader = _Loader(name, spec.loader, early)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, name: str, loader: Any, early: list[Callable[[ModuleType], object]]) -> None:
        self._name = name
        self._loader = loader
        self._early = early

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        _running.add(self._name)
        for action in self._early:
            _call(action, module)
        try:
            self._loader.exec_module(module)
        except BaseException as error:
            # Without this frame, as `patches.hide_this_frame` has it, which imports too much.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            _running.discard(self._name)
        actions = _waiting.pop(self._name, [])
        _leave_if_idle()
        for action in list(actions):
            _call(action, module)


_FINDER = _Finder()

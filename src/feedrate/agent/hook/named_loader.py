"""The loader that `--loader` names, and how to get at its definition before it is used.

A script's function is defined and called within one run of its file, so no import hook comes
between the two. Instead the name is bound to a placeholder before the file runs. The definition
replaces it, which frees it, and its weak reference's callback runs before the next statement.
That takes no trace function, which a debugger may need, and no change to the code.

Every Python process below the command loads this at start-up, so it imports little.
"""

from __future__ import annotations

import builtins
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from ..import_hooks import before_imports, when_imported
from ..patches import hide_this_frame

# Files in the hook's folder. The reader leaves the `Target` in the first. A process that meets the
# definition leaves the second, with the reason if it cannot be watched.
TARGET, DEFINED = "loader", "defined"

Namespace = dict[str, Any]


class Target(NamedTuple):
    # Absolute. Empty for a module whose file is not known.
    path: str
    module: str
    # Dotted for a method. Empty where lines are named.
    name: str
    lines: tuple[int, ...] = ()

    def encode(self) -> bytes:
        return os.fsencode("\0".join([self.path, self.module, self.name, *map(str, self.lines)]))

    @classmethod
    def decode(cls, data: bytes) -> Target:
        path, module, name, *lines = os.fsdecode(data).split("\0")
        return cls(path, module, name, tuple(map(int, lines)))

    def is_file(self, path: object) -> bool:
        if not isinstance(path, str) or os.path.basename(path) != os.path.basename(self.path):
            return False
        try:
            return os.path.samefile(path, self.path)
        except OSError:
            return False


# A loader is named if one of these has made it.
_named_lines: list[Target] = []


def is_named(lines: tuple[str, ...]) -> bool:
    """Whether the user has named the loader that these lines made."""
    return any(
        number in target.lines and (path == target.path or target.is_file(path))
        for path, number in map(_split, lines)
        for target in _named_lines
    )


def name_lines(lines: Iterable[str]) -> None:
    for path, number in map(_split, lines):
        if (target := Target(path, "", "", (number,))) not in _named_lines:
            _named_lines.append(target)


def _split(line: str) -> tuple[str, int]:
    path, _, number = line.rpartition(":")
    return path, int(number)


def expect(folder: str, watch: Callable[[Namespace, str], object]) -> None:
    """`watch` is given the globals and the name, each time that the name has been defined."""
    with open(os.path.join(folder, TARGET), "rb") as file:
        target = Target.decode(file.read())
    if target.name:
        _Lookout(target, watch).begin()
    else:
        _named_lines.append(target)


class _Lookout:
    """Finds the globals of the target's file, in each way that Python has to run one."""

    def __init__(self, target: Target, watch: Callable[[Namespace, str], object]) -> None:
        self._target = target
        self._watch = watch
        self._bindings: list[_Binding] = []
        stem = os.path.splitext(target.path)[0].removesuffix(f"{os.sep}__init__")
        self._last_names = {os.path.basename(stem), target.module.rpartition(".")[2]}

    def begin(self) -> None:
        self._claim(vars(sys.modules["__main__"]), sys.argv[0], None)
        when_imported("runpy", self._follow_runpy)
        before_imports(self._notice)

    def _follow_runpy(self, runpy: Any) -> None:
        """It runs `python -m`, and the script again in each process that is spawned."""
        run = runpy._run_code

        def _run_code(code: Any, namespace: Namespace, *args: Any, **kwargs: Any) -> Any:
            names = [each.name for each in args if isinstance(each, type(sys.__spec__))]
            self._claim(namespace, code.co_filename, next(iter(names), None))
            try:
                return run(code, namespace, *args, **kwargs)
            except BaseException as error:
                hide_this_frame(error)
                raise

        runpy._run_code = _run_code

    def _notice(self, name: str) -> Callable[[ModuleType], None] | None:
        # Tools such as coverage and pdb run a file by `exec`. It shows at its first new import.
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_code.co_name == "<module>":
                self._claim(frame.f_globals, frame.f_code.co_filename, None)
            frame = frame.f_back
        return self._importing if name.rpartition(".")[2] in self._last_names else None

    def _importing(self, module: ModuleType) -> None:
        namespace = vars(module)
        if binding := self._claim(namespace, namespace.get("__file__"), module.__name__):
            when_imported(module.__name__, lambda _: binding.vacate())

    def _claim(self, namespace: Namespace, path: object, module: str | None) -> _Binding | None:
        is_it = module == self._target.module or self._target.is_file(path)
        if not is_it or any(each.namespace is namespace for each in self._bindings):
            return None
        binding = _Binding(namespace, self._target.name, self._watch)
        self._bindings.append(binding)
        binding.begin()
        return binding


class _Placeholder:
    def __repr__(self) -> str:
        return "<not defined yet: feedrate's --loader waits for this name>"


class _Binding:
    """Follows one global name from value to value."""

    def __init__(
        self, namespace: Namespace, name: str, watch: Callable[[Namespace, str], object]
    ) -> None:
        self.namespace = namespace
        self._key = name.partition(".")[0]
        self._watch = functools.partial(watch, namespace, name)
        self._value: weakref.ref[Any] | None = None

    def begin(self) -> None:
        # The script may use a built-in before it takes its name for something else.
        if not hasattr(builtins, self._key):
            self.namespace.setdefault(self._key, _Placeholder())
        self._look()

    def vacate(self) -> None:
        """The file has run. One that has not defined the name must not seem to have it."""
        if isinstance(self.namespace.get(self._key), _Placeholder):
            del self.namespace[self._key]

    def _look(self, _: object = None) -> None:
        try:
            if self.namespace[self._key] is None or sys.is_finalizing():
                return
            if not isinstance(self.namespace[self._key], _Placeholder):
                self._watch()
            self._value = weakref.ref(self.namespace[self._key], self._look)
        except Exception:  # the name is gone, or its value takes no weak reference
            return

"""Keep a script that has no `__main__` guard from training, however it would come to be run again.

That is as a source, as a module that the source imports, and in a spawned worker.
"""

from __future__ import annotations

import ast
import contextlib
import importlib.machinery
import re
import sys
from collections.abc import Collection, Iterator
from multiprocessing import spawn
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn

from ..errors import CaseFailedError, UsageError
from ..import_hooks import when_imported
from ..patches import replaced
from ..user_code import is_users_file
from . import training_code

# A module with no such line only defines things. Parsing every module of a project would show in
# the set-up time.
_MAY_RUN = re.compile(
    rb"^(?:for|while|with|try|if (?!__name__|TYPE_CHECKING))\b|^[\w.]+\("
    rb"|^\w[^=\n(]*= *[\w.]*(?:fit|train|main|run)\w*\(",
    re.MULTILINE,
)
# A file may warm its step up. An optimizer that goes on for longer is training.
_MOST_WARM_UP_STEPS = 5


class Loading:
    """While the user's source is loaded. It is also the finder of the modules that it imports."""

    def __init__(self, location: str, attribute: str) -> None:
        self._location = location
        self._wanted = [attribute.partition(".")[0]]
        self._steps = 0
        self._stack = contextlib.ExitStack()
        # The file and line of the first training that was left out.
        self.training: tuple[str, int] | None = None

    def __enter__(self) -> Loading:
        # It stays, since the source's function may import too.
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        self._stack.callback(when_imported("torch.optim.optimizer", self._count_steps))
        self._stack.callback(when_imported("keras", self._refuse_fits))
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._stack.close()
        lacks = isinstance(error, (NameError, ImportError, AttributeError, FileNotFoundError))
        if self.training and lacks:
            raise self.refusal(f"{type(error).__name__}: {error}") from None

    def code_of(self, path: str, name: str) -> CodeType:
        tree = ast.parse(Path(path).read_bytes(), path)
        wanted: Collection[str] = self._wanted if self._location in (path, name) else ()
        tree, line = training_code.without_training(tree, wanted)
        if line is not None and self.training is None:
            self.training = path, line
            # For as long as this process lives. A worker imports the whole file.
            spawn.get_preparation_data = lambda name: _refuse_workers(path, line)
        return compile(tree, path, "exec", dont_inherit=True)

    def refusal(self, lacking: str) -> UsageError:
        assert self.training is not None
        path, line = self.training
        return UsageError(
            f"{path} trains when it is loaded, from line {line}, and the source cannot be had "
            f"without that ({lacking}). {_remedy(path)}"
        )

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader:
            origin = str(spec.origin)
            is_users = name == self._location or is_users_file(origin)
            if is_users and _MAY_RUN.search(Path(origin).read_bytes()):
                spec.loader.get_code = lambda fullname: self.code_of(origin, name)  # type: ignore[method-assign]
        return spec

    def _stop_training(self, *_: Any, **__: Any) -> NoReturn:
        """For training that cannot be seen in the file, as it lies in another one."""
        raise UsageError(
            f"{self._location} began to train as it was loaded, and was stopped. "
            f"{_remedy(self._location)}"
        )

    def _refuse_fits(self, keras: Any) -> None:
        self._stack.enter_context(replaced(keras.Model, "fit", self._stop_training))

    def _count_steps(self, optimizers: Any) -> None:
        def count(*_: Any) -> None:
            self._steps += 1
            if self._steps > _MOST_WARM_UP_STEPS:
                self._stop_training()

        self._stack.callback(optimizers.register_optimizer_step_pre_hook(count).remove)


@contextlib.contextmanager
def running(place: tuple[str, int] | None) -> Iterator[None]:
    """Around trials inside the user's own script, whose top level has got to this file and line."""
    prepare = spawn.get_preparation_data

    def prepare_unless_unguarded(name: str) -> dict[str, Any]:
        data = prepare(name)
        # As multiprocessing decides whether a worker runs the script.
        module = data.get("init_main_from_name", "__main__").rpartition(".")[2]
        if place and ("init_main_from_path" in data or module != "__main__"):
            path, line = place
            if not training_code.is_guarded(ast.parse(Path(path).read_bytes()), line):
                _refuse_workers(path, line)
        return data

    with replaced(spawn, "get_preparation_data", prepare_unless_unguarded):
        yield


def _refuse_workers(path: str, line: int) -> Any:
    raise CaseFailedError(
        f"Each worker would run {Path(path).name} again, and train: put line {line} and what "
        'follows under `if __name__ == "__main__":`, or start the workers by fork.'
    )


def _remedy(path: str) -> str:
    how = path if path.endswith(".py") else f"-m {path}"
    return (
        f"Use: feedrate diagnose -- python {how}\n"
        'Or put the training under `if __name__ == "__main__":`.'
    )

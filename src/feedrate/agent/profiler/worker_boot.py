"""Run by path in a spawned worker, to load the profiler. `RUN` becomes the process's `run`."""

from __future__ import annotations

import importlib
import importlib.util
import multiprocessing
import os
import sys
from typing import Any


def _load(package: str, settings: Any) -> Any:
    if package not in sys.modules and importlib.util.find_spec(package.partition(".")[0]) is None:
        package = package.replace(".", "_")
        folder = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        spec = importlib.util.spec_from_file_location(package, os.path.join(folder, "__init__.py"))
        assert spec is not None
        sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{package}.profiler.profiler").WorkerRun(*settings)


def _unwatched() -> None:
    process = multiprocessing.current_process()
    type(process).run(process)


try:
    RUN = _load(globals()["PACKAGE"], globals()["SETTINGS"])
except Exception:
    RUN = _unwatched

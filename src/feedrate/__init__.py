"""Measure how fast data reaches a model.

The names in `__all__` are the public interface. Below it, all but `compat` is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from feedrate.agent.version import VERSION
from feedrate.model import notebook
from feedrate.report import formats

if TYPE_CHECKING:
    from feedrate.agent.errors import FeedrateError
    from feedrate.api.compare import compare
    from feedrate.api.configure import configure
    from feedrate.api.cores import cores
    from feedrate.api.diagnose import diagnose
    from feedrate.api.inspect import inspect
    from feedrate.api.measure import measure
    from feedrate.api.micro import micro
    from feedrate.api.transfer import transfer
    from feedrate.api.watch_loop import watch
    from feedrate.datasets.reader import read
    from feedrate.model.run import Run
    from feedrate.model.runfile import load

__all__ = [
    "FeedrateError",
    "Run",
    "compare",
    "configure",
    "cores",
    "diagnose",
    "inspect",
    "load",
    "measure",
    "micro",
    "read",
    "transfer",
    "watch",
]
__version__ = VERSION

# Handed on lazily, so that `feedrate --help` and a trial's parent import nothing heavy.
_HOMES = {
    "FeedrateError": "feedrate.agent.errors",
    "Run": "feedrate.model.run",
    "compare": "feedrate.api.compare",
    "configure": "feedrate.api.configure",
    "diagnose": "feedrate.api.diagnose",
    "inspect": "feedrate.api.inspect",
    "load": "feedrate.model.runfile",
    "measure": "feedrate.api.measure",
    "micro": "feedrate.api.micro",
    "cores": "feedrate.api.cores",
    "read": "feedrate.datasets.reader",
    "transfer": "feedrate.api.transfer",
    "watch": "feedrate.api.watch_loop",
}

notebook.renderer = formats.notebook_cell


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedrate' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Measure how fast data reaches a model.

The names in `__all__` are the public interface. Below it, all but `compat` is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from feedrate.version import VERSION

if TYPE_CHECKING:
    from feedrate.commands.compare import compare
    from feedrate.commands.configure import configure
    from feedrate.commands.cores import cores
    from feedrate.commands.diagnose import diagnose
    from feedrate.commands.inspect import inspect
    from feedrate.commands.measure import measure
    from feedrate.commands.micro import micro
    from feedrate.commands.transfer import transfer
    from feedrate.commands.watch_loop import watch
    from feedrate.datasets.reader import read
    from feedrate.errors import FeedrateError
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
    "FeedrateError": "feedrate.errors",
    "Run": "feedrate.model.run",
    "compare": "feedrate.commands.compare",
    "configure": "feedrate.commands.configure",
    "diagnose": "feedrate.commands.diagnose",
    "inspect": "feedrate.commands.inspect",
    "load": "feedrate.model.runfile",
    "measure": "feedrate.commands.measure",
    "micro": "feedrate.commands.micro",
    "cores": "feedrate.commands.cores",
    "read": "feedrate.datasets.reader",
    "transfer": "feedrate.commands.transfer",
    "watch": "feedrate.commands.watch_loop",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedrate' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

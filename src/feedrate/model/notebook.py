"""How a Run draws itself in a notebook, although the reports lie in a layer above it.

`feedrate/__init__.py` hands the renderer down, so this module has to import nothing heavy.
"""

from collections.abc import Callable
from typing import Any

# From a Run to HTML.
renderer: Callable[[Any], str] | None = None

"""The frameworks that feedrate knows."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from typing import Any

from ..import_hooks import when_imported
from .loader import Adapter

# Each is also the name of its extra, and of its sub-package here.
FRAMEWORKS = ("tensorflow", "torch", "jax", "grain")
# Slow to import, and safe to fork for as long as nothing of theirs has run.
PRELOADABLE = (*FRAMEWORKS, "numpy", "pyarrow", "pandas", "datasets")

_ADAPTERS = {
    "tensorflow": ".tf_data.dataset",
    "torch": ".torch.dataloader",
    "jax": ".jax_arrays",
    "grain": ".grain.dataset",
}
_OWNER_OF_PACKAGE = {**{name: name for name in FRAMEWORKS}, "jaxlib": "jax"}


@functools.cache
def _adapter(framework: str) -> Adapter:
    module = importlib.import_module(_ADAPTERS[framework], __package__)
    adapter: Adapter = module.ADAPTER
    return adapter


@functools.cache
def _adapter_for_type(kind: type) -> Adapter | None:
    for base in kind.__mro__:
        if owner := _OWNER_OF_PACKAGE.get(str(base.__module__).partition(".")[0]):
            return _adapter(owner)
    return None


def adapter_for_value(value: Any) -> Adapter | None:
    kind: type = type(value)
    return _adapter_for_type(kind)


def adapter_for_pipeline(pipeline: Any) -> Adapter | None:
    adapter = adapter_for_value(pipeline)
    return adapter if adapter and adapter.owns(pipeline) else None


def adapter_named(framework: str) -> Adapter:
    return _adapter(framework)


def loaded_adapters() -> list[Adapter]:
    return [_adapter(name) for name in FRAMEWORKS if sys.modules.get(name)]


@contextlib.contextmanager
def sparing_caches() -> Iterator[None]:
    """No tf.data pipeline that is iterated in here writes to the user's cache files."""
    with contextlib.ExitStack() as stack:

        def spare(_module: Any) -> None:
            sparing = importlib.import_module(".tf_data.cache_files", __package__)
            stack.enter_context(sparing.every_iterator())

        stack.callback(when_imported("tensorflow", spare))
        yield

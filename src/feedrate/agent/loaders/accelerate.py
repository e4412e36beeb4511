"""The loaders that accelerate's `prepare` returns, which the Hugging Face Trainer reads too."""

from __future__ import annotations

from typing import Any

from accelerate.data_loader import DataLoaderDispatcher, DataLoaderShard

from ..patches import Patches
from .kept_iterators import shallow_copy
from .loader import Check, Layout, Wrapper

_BASE = "base_dataloader"


class PreparedLoader(Wrapper):
    """Its `__iter__` changes the accelerator's state and may broadcast, so trials read its base."""

    kind = "DataLoader"
    classes = (DataLoaderShard, DataLoaderDispatcher)

    def owns(self, pipeline: Any) -> bool:
        """Before accelerate 0.34 it is a subclass of DataLoader, with no base."""
        return super().owns(pipeline) and _BASE in vars(pipeline)

    def inner(self, pipeline: Any) -> Any:
        return vars(pipeline).get(_BASE, pipeline)

    def around(self, pipeline: Any, inner: Any) -> Any:
        copied = shallow_copy(pipeline)
        vars(copied)[_BASE] = inner
        return copied

    def layout(self, pipeline: Any) -> Layout:
        loader, inner = self._opened(pipeline)
        return loader.layout(inner)

    def note_origins(self, patches: Patches) -> None:
        """Its base has that of the DataLoader which was prepared."""

    def for_trial(self, pipeline: Any) -> Any:
        loader, inner = self._opened(pipeline)
        return loader.for_trial(inner)

    def for_checking(self, pipeline: Any, seed: int) -> Check | None:
        loader, inner = self._opened(pipeline)
        return loader.for_checking(inner, seed)

    def is_timed_outside(self, pipeline: Any, in_experiments: bool) -> bool:
        """Its last batch triggers the gradient sync, so only its base can be read ahead."""
        return not in_experiments


LOADER = PreparedLoader()

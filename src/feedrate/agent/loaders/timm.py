"""timm's `create_loader`: a DataLoader or its `MultiEpochsDataLoader`, in a `PrefetchLoader`."""

from __future__ import annotations

from typing import Any

from timm.data.loader import PrefetchLoader
from torch.utils.data import DataLoader

from ..patches import Patches
from ..user_code import frames, package_of, variables
from .kept_iterators import shallow_copy
from .loader import Layout, Wrapper
from .torch.loader_settings import note_persistence


class TimmLoader(Wrapper):
    kind = "PrefetchLoader"
    classes = (PrefetchLoader,)

    def inner(self, pipeline: Any) -> Any:
        return pipeline.loader

    def around(self, pipeline: Any, inner: Any) -> Any:
        copied = shallow_copy(pipeline)
        copied.loader = inner
        return copied

    def layout(self, pipeline: Any) -> Layout:
        loader, inner = self._opened(pipeline)
        return loader.layout(inner)

    def note_origins(self, patches: Patches) -> None:
        patches.after(DataLoader, "__init__", _note_loader)

    def is_timed_outside(self, pipeline: Any, in_experiments: bool) -> bool:
        """What it adds is work for the device, which no setting changes and no fork could do."""
        return not in_experiments


LOADER = TimmLoader()


def _note_loader(loader: Any, *_: Any) -> None:
    """`create_loader` asks for persistent workers by default, but only once there are any."""
    for frame in frames():
        if frame.f_code.co_name == "create_loader" and package_of(frame) == "timm":
            if variables(frame).get("persistent_workers"):
                note_persistence(loader)
            return

"""Lightning's modules as a source, under either name of its package.

In a job, Lightning reads the DataLoaders that they return, which are timed as any other.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError
from ..settings import Settings
from .framework import packages_of
from .loader import library_loader, loader_for
from .proxies import original_of
from .torch.maker import Maker

_PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
# Lightning keeps a loader's constructor arguments, and then calls to make on each rebuilt one.
_SAVED_ARGUMENTS, _REPLAYED_CALLS = "__pl_saved_args", "__pl_attrs_record"


class ModuleLoader(Maker):
    """A LightningDataModule, or a LightningModule with a `train_dataloader`."""

    method = "train_dataloader"

    def owns(self, pipeline: Any) -> bool:
        return any(base.__name__ == "DataHooks" for base in type(pipeline).__mro__)

    def for_trial(self, pipeline: Any) -> Any:
        """The loader that `fit` would read."""
        package = next(_PACKAGES[e] for e in packages_of(type(pipeline)) if e in _PACKAGES)
        definer = next(e for e in type(pipeline).__mro__ if "train_dataloader" in vars(e))
        if definer.__name__ == "DataHooks" and "train_dataloader" not in vars(pipeline):
            raise UsageError(f"{type(pipeline).__name__} has no train_dataloader() to measure.")
        pipeline.prepare_data()
        pipeline.setup("fit")
        loaders = pipeline.train_dataloader()
        if isinstance(loaders, (Mapping, list, tuple)):
            combined = importlib.import_module(f"{package}.utilities.combined_loader")
            return combined.CombinedLoader(loaders, "max_size_cycle")
        return loader_for(loaders).for_trial(loaders)

    def with_settings(self, made: Any, settings: Settings) -> Any:
        if isinstance(made, Mapping):
            return {name: self.with_settings(each, settings) for name, each in made.items()}
        if isinstance(made, (list, tuple)):
            return [self.with_settings(each, settings) for each in made]
        changed = super().with_settings(made, settings)
        keep_when_rebuilt(changed, settings)
        return changed


LOADER = ModuleLoader()


def keep_when_rebuilt(pipeline: Any, settings: Settings) -> None:
    """Lightning adds its sampler by calling the constructor again, with the first arguments."""
    state = getattr(pipeline, "__dict__", {})
    if _SAVED_ARGUMENTS in state:
        state[_REPLAYED_CALLS] = [*state.get(_REPLAYED_CALLS, ()), ((settings,), _apply)]


def _apply(rebuilt: Any, settings: Settings) -> None:
    rebuilt = original_of(rebuilt)
    if loader := library_loader(rebuilt):
        vars(rebuilt).update(vars(loader.configure(rebuilt, settings)))

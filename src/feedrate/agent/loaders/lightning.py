"""Lightning's modules as a source, under either name of its package.

In a job, Lightning reads the DataLoaders that they return, which are timed as any other.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from ..errors import UsageError
from ..settings import Settings
from .framework import packages_of
from .kept_iterators import shallow_copy
from .loader import Description, Loader, library_loader, loader_for
from .pipeline import configured
from .proxies import original_of

_PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
# Lightning keeps a loader's constructor arguments, and then calls to make on each rebuilt one.
_SAVED_ARGUMENTS, _REPLAYED_CALLS = "__pl_saved_args", "__pl_attrs_record"


class ModuleLoader(Loader):
    """A LightningDataModule, or a LightningModule with a `train_dataloader`."""

    def owns(self, pipeline: Any) -> bool:
        return any(base.__name__ == "DataHooks" for base in type(pipeline).__mro__)

    def settings(self, pipeline: Any) -> Settings:
        """Their values are not known until a trainer has set the module up."""
        return dict.fromkeys(loader_for(sample := DataLoader([0])).settings(sample))

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        copied = shallow_copy(pipeline)
        own = vars(copied).get("train_dataloader")
        earlier = own.args[1] if getattr(own, "func", None) is _train_loaders else {}
        vars(copied)["train_dataloader"] = partial(_train_loaders, copied, earlier | settings)
        return copied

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

    def describe(self, pipeline: Any) -> Description:
        return loader_for(pipeline).describe(pipeline)


LOADER = ModuleLoader()


def _train_loaders(module: Any, settings: Settings) -> Any:
    return _each_configured(type(module).train_dataloader(module), settings)


def _each_configured(loaders: Any, settings: Settings) -> Any:
    if isinstance(loaders, Mapping):
        return {name: _each_configured(each, settings) for name, each in loaders.items()}
    if isinstance(loaders, (list, tuple)):
        return [_each_configured(each, settings) for each in loaders]
    changed = configured(loaders, settings, "The module's loader")
    keep_when_rebuilt(changed, settings)
    return changed


def keep_when_rebuilt(pipeline: Any, settings: Settings) -> None:
    """Lightning adds its sampler by calling the constructor again, with the first arguments."""
    state = getattr(pipeline, "__dict__", {})
    if _SAVED_ARGUMENTS in state:
        state[_REPLAYED_CALLS] = [*state.get(_REPLAYED_CALLS, ()), ((settings,), _apply)]


def _apply(rebuilt: Any, settings: Settings) -> None:
    rebuilt = original_of(rebuilt)
    if loader := library_loader(rebuilt):
        vars(rebuilt).update(vars(loader.configure(rebuilt, settings)))

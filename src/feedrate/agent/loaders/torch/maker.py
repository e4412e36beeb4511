"""An object that makes its training DataLoader when a trainer asks for it."""

from __future__ import annotations

from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from ...settings import Settings
from ..kept_iterators import shallow_copy
from ..loader import Description, Loader, loader_for
from ..pipeline import configured


class Maker(Loader):
    """`for_trial` has to give the loader that it makes."""

    # The name of the method that is asked.
    method = ""

    def settings(self, pipeline: Any) -> Settings:
        """Their values are not known until the loader is made."""
        return dict.fromkeys(loader_for(sample := DataLoader([0])).settings(sample))

    def configure(self, pipeline: Any, settings: Settings) -> Any:
        copied = shallow_copy(pipeline)
        own = vars(copied).get(self.method)
        if isinstance(own, _Configuring):
            own, settings = own.args[1], own.args[2] | settings
        vars(copied)[self.method] = _Configuring(self._made, copied, own, settings)
        return copied

    def describe(self, pipeline: Any) -> Description:
        return loader_for(pipeline).describe(pipeline)

    def with_settings(self, made: Any, settings: Settings) -> Any:
        return configured(made, settings, "The training loader")

    def _made(self, maker: Any, own: Any, settings: Settings) -> Any:
        """`own` is a function that the user has put on the instance, in the method's place."""
        made = own() if own else getattr(type(maker), self.method)(maker)
        return self.with_settings(made, settings)


class _Configuring(partial[Any]):
    """In the place of the method."""

"""torchdata's StatefulDataLoader: a DataLoader that calls few of its base's methods."""

from __future__ import annotations

from torchdata.stateful_dataloader import (
    StatefulDataLoader,
    stateful_dataloader,
)

from ..patches import Patches
from ..profiler.stage import LibraryStages
from .torch.dataloader import TorchLoader
from .torch.stages import LOADER_RULES, patch_loader


def _install(patches: Patches) -> None:
    iterator = stateful_dataloader._StatefulMultiProcessingDataLoaderIter
    patch_loader(patches, StatefulDataLoader, iterator)


class StatefulLoader(TorchLoader):
    classes = (StatefulDataLoader,)
    keeps_order = True
    stages = LibraryStages(
        rules={"/torchdata/stateful_dataloader/stateful_dataloader.py": LOADER_RULES},
        install=_install,
    )


LOADER = StatefulLoader()

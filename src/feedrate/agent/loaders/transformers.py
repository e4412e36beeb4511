"""The Hugging Face Trainer, whose loaders have their settings from its `TrainingArguments`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from torch.utils.data import DataLoader
from transformers.training_args import TrainingArguments

from ..arguments import argument, note_call, pass_call_on
from ..hook.side_table import SideTable
from ..patches import Patches
from ..user_code import first_argument, frames
from .loader import loader_for
from .torch.maker import Maker

# Beside the arguments and not on them, since every checkpoint holds their pickle.
_calls: SideTable[SimpleNamespace] = SideTable()


class TrainerLoader(Maker):
    """A Trainer as a source. In a job, the loaders that it reads are accelerate's."""

    method = "get_train_dataloader"

    def owns(self, pipeline: Any) -> bool:
        arguments = getattr(pipeline, "__dict__", {}).get("args")
        return isinstance(arguments, TrainingArguments) and hasattr(pipeline, self.method)

    def for_trial(self, pipeline: Any) -> Any:
        prepared = pipeline.get_train_dataloader()
        return loader_for(prepared).for_trial(prepared)

    def note_origins(self, patches: Patches) -> None:
        patches.after(TrainingArguments, "__post_init__", _note_arguments)
        patches.after(DataLoader, "__init__", _note_loader)


LOADER = TrainerLoader()


def _note_arguments(arguments: Any) -> None:
    _calls.put(arguments, call := SimpleNamespace())
    note_call(call, type(arguments).__init__)


def _note_loader(loader: Any, *_: Any) -> None:
    """Unless the user has written the DataLoader, as in their own `get_train_dataloader`."""
    if argument(loader, "num_workers"):
        return
    for frame in frames():
        arguments: Any = getattr(first_argument(frame), "__dict__", {}).get("args")
        if (call := _calls.get(arguments)) is not None:
            if arguments.dataloader_num_workers == loader.num_workers:
                pass_call_on(call, loader, "dataloader_")
            return

"""What trainers expect of a loader, beyond its items. None of them is imported."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..record_check import generators
from ..settings import Settings
from .proxies import original_of
from .table import adapter_for_pipeline

# By which the checkpoints of PyTorch, Hugging Face and Grain ask a loader how far it is.
_POSITIONS = ("state_dict", "get_state")
# By which an iterator is moved, other than by `next`.
_MOVES = ("get_next", "reset", "seek")
# Lightning keeps a loader's constructor arguments, and then calls to make on each rebuilt one.
_SAVED_ARGUMENTS, _REPLAYED_CALLS = "__pl_saved_args", "__pl_attrs_record"


def why_not_buffered(loader: Any) -> str | None:
    """Why the items must come from the loader itself, each at the moment that it is asked for."""
    if any(kind.__name__ == "PyDataset" for kind in type(original_of(loader)).__mro__):
        return "Keras reads a PyDataset by index. Give its constructor `workers` instead"
    held = list(map(original_of, generators.parts_where(loader, _keeps_position)))
    if any(hasattr(type(each), "end_of_dataloader") for each in held):
        return (
            "accelerate syncs the gradients when its loader gives the last batch, which would no "
            "longer be at the last step. Give workers to the DataLoader before `prepare` instead"
        )
    for name in _POSITIONS:
        if any(hasattr(each, name) for each in [loader, *held]):
            return f"its {name}() would not be at the loop's position, so a resume would skip items"
    moves = [name for name in _MOVES if isinstance(loader, Iterator) and hasattr(loader, name)]
    return f"its {moves[0]}() would pass over the items that are held" if moves else None


def _keeps_position(value: Any) -> bool:
    """Of what a loader holds. A model has a `state_dict` too, and is no loader."""
    kind = type(original_of(value))
    is_stateful = hasattr(kind, "state_dict") and hasattr(kind, "multiprocessing_context")
    return is_stateful or hasattr(kind, "end_of_dataloader")


def keep_when_rebuilt(loader: Any, settings: Settings) -> None:
    """Lightning adds its sampler by calling the constructor again, with the first arguments."""
    state = getattr(loader, "__dict__", {})
    if _SAVED_ARGUMENTS in state:
        state[_REPLAYED_CALLS] = [*state.get(_REPLAYED_CALLS, ()), ((settings,), _apply)]


def _apply(rebuilt: Any, settings: Settings) -> None:
    rebuilt = original_of(rebuilt)
    if adapter := adapter_for_pipeline(rebuilt):
        vars(rebuilt).update(vars(adapter.configure(rebuilt, settings)))

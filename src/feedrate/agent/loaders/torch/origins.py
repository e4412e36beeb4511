"""A DataLoader that a trainer makes anew keeps the origin of the one that the user wrote."""

from __future__ import annotations

from typing import Any

from ...arguments import pass_call_on
from ...user_code import frames, is_users, origin_lines, pass_origin_on, variables
from ..proxies import original_of

# accelerate's and Lightning's, which each have the old one in `dataloader`.
_REBUILDING = ("prepare_data_loader", "skip_first_batches", "_update_dataloader")


def inherit(loader: Any, *_: Any) -> None:
    """Just after its own origin has been noted."""
    for frame in frames():
        if frame.f_code.co_name in _REBUILDING and not is_users(frame):
            old = original_of(variables(frame).get("dataloader"))
            old = getattr(old, "base_dataloader", old)
            if origin_lines(old):
                pass_origin_on(old, loader)
                pass_call_on(old, loader)
            return

"""Put all of the probe's hooks in place, and take them out again."""

from __future__ import annotations

import functools
import gc
import os
import sys

from .. import patches
from ..import_hooks import when_imported
from ..loaders.grain import stages
from ..loaders.torch import stages as torch_loader
from . import family, stacks
from .state import STATE


def install() -> None:
    if STATE.installed:
        return
    STATE.installed = True
    _prepare_for_forks()
    family.install()
    patches.on_undo(when_imported("concurrent.futures.thread", family.time_tasks))
    for module, patch in {**torch_loader.HOOKS, **stages.HOOKS}.items():
        patches.on_undo(when_imported(module, patch))


def uninstall() -> None:
    patches.undo_all()
    stacks.forget()
    STATE.announcing.clear()
    STATE.installed = False


@functools.cache
def _prepare_for_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_start_afresh)


def _start_afresh() -> None:
    """A fork has none of its parent's threads, and must not keep what they had switched on."""
    if STATE.agent and (sampler := STATE.agent.sampler):
        sys.setswitchinterval(sampler.usual_interval)
    if STATE.owes_collection:
        gc.enable()
    if (member := STATE.working()) and member.census:
        member.census.detach()
    STATE.reset()

"""Keep a pipeline from writing to the user's cache and snapshot files."""

from __future__ import annotations

import contextlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.data.ops import dataset_autograph, iterator_ops

from ... import scratch
from ...errors import UsageError
from ...patches import replaced
from ...settings import Settings
from . import batch_stages, copies, stage_settings
from .op_graph import CANNOT_OPEN

_SPARED = "_feedrate_spared"


def sparing_files(dataset: Any) -> Any:
    """A copy that keeps its files in a temporary folder. A complete cache is only read."""

    def new_folder(path: str) -> str:
        folder = scratch.folder_near(path)
        weakref.finalize(stage_settings.rewrite_of(dataset).original, shutil.rmtree, folder, True)
        return folder

    return _moved(dataset, new_folder)


@contextlib.contextmanager
def every_iterator() -> Iterator[None]:
    """For a dataset that feedrate is not handed, as one inside a generator or a wrapper.

    That may be built anew for each epoch, and then finds its cache again by the file's name.
    """
    create = iterator_ops.OwnedIterator._create_iterator
    folders: dict[str, str] = {}

    def same_folder(path: str) -> str:
        folders[path] = folders.get(path) or scratch.folder_near(path)
        return folders[path]

    def spared(dataset: Any) -> Any:
        # A tf.function may iterate a dataset that was built outside it, which can be copied there.
        if not isinstance(dataset._variant_tensor, tf.__internal__.EagerTensor):
            return dataset
        with tf.init_scope():
            if not batch_stages.may_write_files(dataset):
                return dataset
            # One copy for all epochs, since its shuffles must go on from where they were.
            if getattr(dataset, _SPARED, [None])[0] is not folders:
                setattr(dataset, _SPARED, (folders, _moved(dataset, same_folder)))
        return getattr(dataset, _SPARED)[1]

    def create_spared(iterator: Any, dataset: Any) -> None:
        create(iterator, spared(dataset))

    def on_the_copy(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda dataset, *args, **keywords: function(spared(dataset), *args, **keywords)

    # These make no iterator: how a set-up counts the records, and a `for` in a tf.function.
    others = ((tf.data.Dataset, "reduce"), (dataset_autograph, "_general_purpose_scan"))
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(
                replaced(iterator_ops.OwnedIterator, "_create_iterator", create_spared)
            )
            for owner, name in others:
                stack.enter_context(replaced(owner, name, on_the_copy(getattr(owner, name))))
            yield
    finally:
        for folder in folders.values():
            shutil.rmtree(folder, ignore_errors=True)


def _moved(dataset: Any, folder_for: Callable[[str], str]) -> Any:
    if not batch_stages.may_write_files(dataset):
        return dataset
    try:
        plan = stage_settings.original_plan(dataset)
        copies.refuse_hidden_writers(plan)
    except CANNOT_OPEN as error:
        raise UsageError(
            f"Running this pipeline could overwrite its cache files, as {error}. "
            "Take the cache's file name out, so that it is kept in memory."
        ) from None
    given = stage_settings.rewrite_of(dataset).settings
    moved: Settings = {}
    for name, each in stage_settings.of_stages(plan).items():
        path = (
            str(given.get(name, each.value) or "") if each.setting in stage_settings.FILES else ""
        )
        if path and scratch.ANNEX_PREFIX not in path and not copies.is_complete(path):
            moved[name] = os.path.join(folder_for(path), "cache")
    return stage_settings.apply(dataset, moved) if moved else dataset

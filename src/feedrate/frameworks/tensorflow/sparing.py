"""Keep a pipeline from writing to the user's cache and snapshot files."""

import os
import shutil
import tempfile
import weakref
from typing import Any

from feedrate.errors import UsageError
from feedrate.frameworks.tensorflow import settings, sizes
from feedrate.frameworks.tensorflow.graph import copies
from feedrate.frameworks.tensorflow.graph.plan import CANNOT_OPEN
from feedrate.model.case import Settings


def sparing_files(dataset: Any) -> Any:
    """A copy that keeps its files in a temporary folder. A complete cache is only read."""
    if not sizes.may_write_files(dataset):
        return dataset
    try:
        plan = settings.original_plan(dataset)
        copies.refuse_hidden_writers(plan)
    except CANNOT_OPEN as error:
        raise UsageError(
            f"Running this pipeline could overwrite its cache files, as {error}. "
            "Take the cache's file name out, so that it is kept in memory."
        ) from None
    folder = tempfile.mkdtemp(prefix="feedrate-")
    weakref.finalize(settings.rewrite_of(dataset).original, shutil.rmtree, folder, True)
    moved: Settings = {
        name: os.path.join(folder, str(number))
        for number, (name, knob) in enumerate(settings.knobs(plan).items())
        if knob.setting in settings.FILES and not copies.is_stored(plan, plan.find(knob.stage))
    }
    return settings.apply(dataset, moved) if moved else dataset

"""Work out what the user's SOURCE names, without importing or running any of it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cloudpickle

from feedrate.agent.case import Source
from feedrate.agent.errors import DataError, UsageError
from feedrate.agent.trial.sources import LiveSource, NamedSource
from feedrate.datasets.dataset_source import DatasetSource
from feedrate.model.secrets.redaction import redact_source
from feedrate.model.values import name_of

if TYPE_CHECKING:
    from feedrate.datasets.format import Dataset

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_NAMED = re.compile(rf"(?P<location>.+\.py|{_DOTTED}):(?P<attribute>{_DOTTED})", re.DOTALL)


@dataclass(frozen=True)
class Resolved:
    # Without credentials.
    name: str
    source: Source

    @cached_property
    def dataset(self) -> "Dataset | None":
        """Opened once, since listing a million files or a bucket takes long."""
        if not isinstance(self.source, DatasetSource):
            return None
        # Imported here: the readers take a while to import, and a pipeline needs none of them.
        from feedrate.datasets.catalog import open_dataset

        return open_dataset(self.source.path)

    @property
    def files(self) -> list[str]:
        """Those that no output may replace."""
        if self.dataset:
            return [file.path for file in self.dataset.files]
        return [self.source.location] if isinstance(self.source, NamedSource) else []


def resolve(given: Any, arguments: Mapping[str, Any], fields: Sequence[str]) -> Resolved:
    name = name_of(given)
    if isinstance(given, str | os.PathLike):
        resolved = Resolved(redact_source(name), _from_text(name, arguments, tuple(fields)))
    else:
        resolved = Resolved(name, _live(given, arguments))
    is_dataset = isinstance(resolved.source, DatasetSource)
    if fields and not is_dataset:
        raise UsageError(f"--fields selects fields of a dataset, and {resolved.name} is code.")
    if arguments and is_dataset:
        raise UsageError(f"--arg is for a function, and {resolved.name} is a dataset. Use --set.")
    return resolved


def _from_text(text: str, arguments: Mapping[str, Any], fields: tuple[str, ...]) -> Source:
    if text.encode(errors="replace").decode() != text:
        raise UsageError(f"The path {text!a} is not valid UTF-8. Rename it, or link to it.")
    if text.removesuffix(":").endswith(".py") and not os.path.isdir(text):
        file = text.removesuffix(":")
        raise UsageError(f"Name the pipeline in {file}, or the function that makes it: {file}:NAME")
    named = _NAMED.fullmatch(text)
    if not named or os.path.exists(text):
        return DatasetSource(text, fields)
    location, is_file = named["location"], named["location"].endswith(".py")
    if is_file:
        location = os.path.abspath(os.path.expanduser(location))
        if not os.path.isfile(location):
            raise DataError(f"There is no file {named['location']}. Check the path.")
    try:
        pickled = cloudpickle.dumps(dict(arguments)) if arguments else None
    except Exception as error:
        raise UsageError(f"The arguments cannot be sent to a trial's process: {error}") from error
    return NamedSource(location, named["attribute"], is_file, pickled)


def _live(given: Any, arguments: Mapping[str, Any]) -> LiveSource:
    try:
        payload = cloudpickle.dumps((given, dict(arguments)))
    except Exception:  # pickling runs the object's own code, which may raise anything
        return LiveSource(None)
    return LiveSource(payload, tuple(os.path.abspath(path) for path in sys.path))

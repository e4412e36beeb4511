"""The files of `-o` and `--trace`: checked before any work, and never a loss to the user.

A command calls `checked`, and saves to the paths that it returns.
"""

import contextlib
import logging
import os
from collections.abc import Iterable, Mapping
from itertools import combinations

from feedrate.agent.errors import DataError, FeedrateError, UsageError
from feedrate.model import output_file, runfile
from feedrate.model.output_file import Forced, Kind, OutputPath
from feedrate.model.run import Run
from feedrate.model.secrets.redaction import redact_run
from feedrate.traces import perfetto

_log = logging.getLogger("feedrate")


def checked(
    inputs: Iterable[str], output: OutputPath | None, trace: OutputPath | None, force: bool
) -> tuple[OutputPath | None, OutputPath | None]:
    """Where to save the run and the trace."""
    refuse_one_file_for_two({"-o": output, "--trace": trace})
    inputs = list(inputs)
    return (
        None if output is None else checked_one(inputs, output, runfile.KIND, force),
        None if trace is None else checked_one(inputs, trace, perfetto.KIND, force),
    )


def refuse_one_file_for_two(paths: Mapping[str, OutputPath | None]) -> None:
    """They are by their flags."""
    for (flag, path), (other_flag, other) in combinations(paths.items(), 2):
        if path and other and os.path.realpath(path) == os.path.realpath(other):
            raise UsageError(
                f"{flag} and {other_flag} both name {path}. Give each a file of its own."
            )


def checked_one(inputs: Iterable[str], path: OutputPath, kind: Kind, force: bool) -> OutputPath:
    """Not even `force` replaces what the command is about to read."""
    if os.path.isfile(path) and any(
        os.path.exists(each) and os.path.samefile(each, path) for each in inputs
    ):
        raise UsageError(
            f"Saving the {kind.noun} as {path} would overwrite the source. Name another file."
        )
    path = Forced(os.fspath(path)) if force else path
    output_file.check(path, kind)
    return path


def save(run: Run, path: OutputPath) -> None:
    if not keeps_earlier(run, path, runfile.KIND):
        runfile.save(run, path)


def checkpoint(run: Run, path: OutputPath | None) -> None:
    """A pipe takes only the final run, and only the final save reports a failure."""
    if path and has_figures(run) and (os.path.isfile(path) or not os.path.exists(path)):
        with contextlib.suppress(FeedrateError):
            runfile.save(redact_run(run, os.environ), path)


def keeps_earlier(run: Run, path: OutputPath, kind: Kind) -> bool:
    """Whether an earlier output stays, as this run has nothing to put in its place. Says so."""
    if has_figures(run) or not output_file.holds(path, kind):
        return False
    if kind is runfile.KIND and _is_without_figures(path):
        return False
    _log.warning("feedrate: This run measured nothing, so %s keeps the earlier one.", path)
    return True


def has_figures(run: Run) -> bool:
    if run.results is None:
        return bool(run.dataset or run.trace)
    if run.diagnosis and run.diagnosis.stall_share is not None:
        return True
    return any(each.rate or each.items_per_second or each.transfer for each in run.results)


def _is_without_figures(path: OutputPath) -> bool:
    try:
        return not has_figures(runfile.load(path))
    except DataError:  # it may come from a newer version
        return False

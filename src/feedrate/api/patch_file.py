"""The file of `--patch`. After each report it holds that report's fix, or is not there."""

import contextlib
import os
import shlex
from dataclasses import replace
from pathlib import Path

from feedrate.agent.errors import UsageError
from feedrate.model import output_file, patch
from feedrate.model.output_file import OutputPath
from feedrate.model.patch import Patch
from feedrate.model.run import Run


class PatchFile:
    def __init__(self, path: OutputPath | None) -> None:
        # Why the last save has failed.
        self.failure: str | None = None
        self._path, self._folder = path, os.getcwd() if path else ""
        self._is_written = False

    def save(self, fix: Patch, run: Run, is_last: bool = True) -> Run:
        """Returns the run with a note of what came of it. A pipe takes only the last one."""
        if self._path is None or run.diagnosis is None:
            return run
        self.failure, why_none = None, fix.why_none or self._obstacle(fix)
        is_a_pipe = os.path.exists(self._path) and not os.path.isfile(self._path)
        try:
            if why_none:
                note = f"There is no patch, as {why_none}.{self._remove_earlier(self._path)}"
            elif is_a_pipe and not is_last:
                return run
            else:
                if not (is_a_pipe and self._is_written):
                    output_file.write(self._path, patch.encode(fix, self._folder), patch.KIND)
                self._is_written, note = True, self._how_to_apply(self._path, fix)
        except UsageError as error:
            self.failure = str(error)
            return run
        return replace(run, diagnosis=replace(run.diagnosis, patch=note))

    def _obstacle(self, fix: Patch) -> str | None:
        assert self._path is not None
        for change in fix.changes:
            if patch.name_in(self._folder, change.path) is None:
                return f"{change.path} is outside the working folder"
            if os.path.realpath(change.path) == os.path.realpath(self._path):
                return f"it would replace {change.path}, which it is to change"
        return None

    def _remove_earlier(self, path: OutputPath) -> str:
        if not output_file.holds(path, patch.KIND):
            return f" {path} is as it was." * (os.path.isfile(path) and os.path.getsize(path) > 0)
        try:
            Path(path).resolve().unlink()
        except OSError as error:
            raise UsageError(
                f"Cannot remove the earlier patch {path}: {error.strerror}."
            ) from error
        return f" The earlier {path} was removed."

    def _how_to_apply(self, path: OutputPath, fix: Patch) -> str:
        note = f"The patch is saved. Apply it with: git apply {shlex.quote(os.fspath(path))}"
        if fix.flag:
            note += f" and add {shlex.join(fix.flag)} to the command"
        for change in fix.changes:
            with contextlib.suppress(OSError):
                if Path(change.path).read_bytes() == change.before:
                    continue
            name = patch.name_in(self._folder, change.path)
            return f"{note} (it is for {name} as that was, and the file has changed since)"
        return note

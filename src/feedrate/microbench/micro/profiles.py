"""`feedrate micro --profile`: two short runs under a profiler, after the clean ones."""

import itertools
import os
import re
from dataclasses import replace
from pathlib import Path

from feedrate.agent.case import Case, Process
from feedrate.agent.errors import MissingExtraError
from feedrate.microbench import availability
from feedrate.microbench.call_tasks import CallProfileTask
from feedrate.microbench.micro.frameworks import MOST_PROFILED_CALLS
from feedrate.microbench.micro.workload import DispatchSource
from feedrate.microbench.runtime import LIMIT_SECONDS, profile_folder, warned
from feedrate.model.result import Caveat, ProfiledRun, Result
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError, ask

# Stopping a profiler takes several times as long as it ran.
MOST_SECONDS = 1.0
# For code that uses no framework, the quickest to import comes first.
_PROFILERS = ("jax", "tensorflow", "torch")


class Profiler:
    def __init__(self, folder: str, asked: list[str], process: Process) -> None:
        """Refuses now what would fail after the clean runs."""
        present = availability.installed(_PROFILERS, process)
        if not present:
            needs = MissingExtraError.needs("jax", "jax")
            raise MissingExtraError(f"--profile needs a framework's profiler. {needs}")
        self._fallback = present[0]
        self._asked = next((name for name in asked if name in present), None)
        self._folder = profile_folder(folder)

    def profiled(self, case: Case, result: Result, runner: Runner) -> Result:
        if result.rate is None:
            return result
        calls = max(1, min(MOST_PROFILED_CALLS, int(MOST_SECONDS * result.rate.value)))
        # A case of the built-in suite is profiled by the framework that it loads.
        asked = None if isinstance(case.source, DispatchSource) else self._asked
        folder, profiles = self._new_folder(result.name), []
        allowance_seconds = LIMIT_SECONDS + 2 * (result.setup_seconds or 0.0)
        for python, name in ((True, "with-python"), (False, "without-python")):
            task = CallProfileTask(str(folder / name), python, calls, asked, self._fallback)
            try:
                profiler, seconds = ask(runner, case, task, allowance_seconds)
            except (TrialFailedError, OutOfTimeError) as error:
                how = "took too long" if isinstance(error, OutOfTimeError) else "failed"
                message = f"The profiled run {name} {how}.\n{error}"
                result = warned(result, [Caveat("profile-failed", message)])
                continue
            profiles.append(ProfiledRun(task.folder, profiler, python, calls, seconds / calls))
        return replace(result, profiles=profiles)

    def _new_folder(self, name: str) -> Path:
        """Earlier profiles are kept."""
        stem = re.sub(r"\W+", "-", os.path.basename(name)).strip("-")[-80:] or "function"
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return next(path for each in names if not os.path.lexists(path := self._folder / each))

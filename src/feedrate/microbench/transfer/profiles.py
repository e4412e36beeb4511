"""`transfer --profile`: a flame graph of each process, from a trial that no figure uses."""

import os
from dataclasses import replace

from feedrate.agent.case import Case
from feedrate.agent.errors import UsageError
from feedrate.microbench import runtime
from feedrate.microbench.transfer.native_stacks import NativeStacksTask
from feedrate.model import output_file
from feedrate.model.result import Caveat, Result
from feedrate.runners import allocators
from feedrate.runners.runner import OutOfTimeError, Runner, TrialFailedError, ask
from feedrate.traces import flames

# The profiler alone: libtcmalloc_and_profiler would change the allocator that is being looked at.
PROFILER = "libprofiler.so.0"
# About 500 samples for each busy core.
SAMPLED_SECONDS = 2.0


class Profiler:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        library = allocators.find_library([PROFILER])
        if library is None:
            raise UsageError(
                "--profile needs Linux and gperftools' CPU profiler. Install it with: "
                "apt install google-perftools (or: dnf install gperftools-libs)"
            )
        self._task = NativeStacksTask(library, SAMPLED_SECONDS)
        self._folder = runtime.profile_folder(folder)

    def profiled(self, case: Case, result: Result, runner: Runner, limit: float) -> Result:
        if result.transfer is None:
            return result
        try:
            sampled = ask(runner, case, self._task, limit)
            paths = {role: self._write(case.name, role, each) for role, each in sampled.items()}
        except (TrialFailedError, OutOfTimeError, UsageError) as error:
            cause = "It ran out of time." if isinstance(error, OutOfTimeError) else error
            failed = Caveat("profile-failed", f"The profile failed. {cause}")
            return runtime.warned(result, [failed])
        return replace(result, transfer=replace(result.transfer, flame_graphs=paths))

    def _write(self, name: str, role: str, stacks: dict[str, int]) -> str:
        stem = self._folder / f"{name.replace(' MB', 'MB').replace(' ', '_')}_{role}"
        drawing = flames.svg(stacks, f"{name}, CPU time of the {role}")
        for suffix, text in (("folded", flames.folded(stacks)), ("svg", drawing)):
            output_file.write(f"{stem}.{suffix}", text.encode(errors="replace"), flames.KIND)
        return f"{stem}.svg"

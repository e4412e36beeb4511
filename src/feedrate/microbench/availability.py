"""Which frameworks a runtime benchmark is to use, and which of them the trials can import."""

import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from feedrate.agent.case import Process
from feedrate.agent.errors import MissingExtraError, UsageError
from feedrate.agent.settings import Settings
from feedrate.microbench.choices import FRAMEWORKS
from feedrate.microbench.runtime import Unit
from feedrate.model import values
from feedrate.model.result import Result
from feedrate.runners.fork_server_link import ANSWER_LIMIT_SECONDS

_FOUND = "feedrate-found:"
# As in a trial, the current folder is left off the path.
_LOOK = f"""
import importlib.util, sys
sys.path[:] = [path for path in sys.path if path]
for name in sys.argv[1:]:
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:
        continue
    if spec and spec.origin:
        print("\\n{_FOUND}" + name)
"""


@dataclass(frozen=True)
class Choice:
    present: list[str]
    missing: list[str]

    def skipped(self, unit: Unit) -> list[Result]:
        """A result for each missing framework, which gives its install line."""
        return [
            skipped(name, str(MissingExtraError.needs(name, name)), unit) for name in self.missing
        ]


def skipped(framework: str, reason: str, unit: Unit) -> Result:
    settings: Settings = {"framework": framework}
    return Result(name=framework, settings=settings, status="skipped", reason=reason, unit=unit)


def choose(
    given: str | Sequence[str] | None, process: Process, offered: Sequence[str] = FRAMEWORKS
) -> Choice:
    """Those that were named, which must all be there; else all that are offered."""
    asked = values.words(given)
    wanted = asked or list(offered)
    present = installed(wanted, process)
    missing = [name for name in wanted if name not in present]
    if asked and missing:
        raise MissingExtraError.needs(missing[0], missing[0])
    return Choice(present, missing)


def installed(wanted: Sequence[str], process: Process) -> list[str]:
    """Asks the trials' interpreter, under the trials' variables. Nothing is imported."""
    python = process.python or sys.executable
    try:
        done = subprocess.run(
            [python, "-c", _LOOK, *wanted],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, **dict(process.env)},
            timeout=ANSWER_LIMIT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it does not answer"
        raise UsageError(
            f"Cannot run {python}: {cause}. --python takes an interpreter's path."
        ) from None
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["it printed nothing"])[-1]
        raise UsageError(f"{python} cannot run trials: {cause}. Check --python and --env.")
    return [name for name in wanted if _FOUND + name in done.stdout.splitlines()]

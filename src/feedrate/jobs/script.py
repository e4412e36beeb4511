"""Run the user's own command, with the hook in every Python process below it."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from feedrate.agent.errors import UsageError
from feedrate.agent.hook.session import FOLDER_VARIABLE, put_hook_on_path
from feedrate.agent.trial.writes import between_writes
from feedrate.runners.processes import ProcessTree, all_end, end_all, in_session, is_alive
from feedrate.runners.signal_relay import Relay, witnessed
from feedrate.runners.supervisor import end_with_folder, pause_between_steps, scratch_folder

# For a handler that saves a checkpoint. Kubernetes and torchrun allow as long.
GRACE_SECONDS = 30.0
# torchrun looks at its workers this often, by default in older versions.
LAUNCHER_SECONDS = 5.0

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "busybox", "make")


class Script:
    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        stdout: int | None,
        is_detached: bool = False,
    ) -> None:
        """A detached one has no input, prints only to `stdout`, and gets no terminal's Ctrl-C."""
        variables = {**os.environ, **env, FOLDER_VARIABLE: str(folder)}
        put_hook_on_path(variables)
        try:
            # Descriptors that this process was given are the script's too.
            self._process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.DEVNULL if is_detached else None,
                stdout=stdout,
                stderr=stdout if is_detached else None,
                close_fds=False,
                start_new_session=is_detached,
            )
        except OSError as error:
            remedy = " Put the interpreter before it." if command[0].endswith(".py") else ""
            raise UsageError(f"Cannot run {command[0]}: {error.strerror}.{remedy}") from None
        self.began = time.perf_counter()
        self._tree = ProcessTree(self._process.pid)
        self._folder, self._is_detached = folder, is_detached
        self._held_shells: list[psutil.Process] = []
        self._noted: set[psutil.Process] = set()

    def exit_code(self) -> int | None:
        """None while it runs, and negative for a signal."""
        return self._process.poll()

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def note_processes(self) -> None:
        """For a script that is to be ended, even once a parent in it or this process has gone."""
        members = set(self._tree.refresh())
        if self._is_detached:  # `job &` is an orphan before the tree can have seen it
            members.update(in_session(self._process.pid))
        end_with_folder(self._folder, members - self._noted)
        self._noted = members

    def hold_shells(self, pids: Iterable[int]) -> None:
        """Stop each shell around these processes, so that it starts no next command after them."""
        self.note_processes()
        around = set(self._beyond_shells())
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                around |= set(psutil.Process(pid).parents()) & set(self._tree.refresh())
        for process in filter(_is_a_shell, around):
            with contextlib.suppress(psutil.Error):
                process.suspend()
                self._held_shells.append(process)

    def await_launchers(self, pause: Callable[[], None]) -> None:
        """With its ranks gone, a launcher ends by itself, unless it goes on to another job."""
        known, deadline = set(self._tree.refresh()), time.monotonic() + LAUNCHER_SECONDS
        while time.monotonic() < deadline and known.issuperset(now := self._tree.refresh()):
            if not any(is_alive(each) and each not in self._held_shells for each in now):
                return
            pause()

    def end(self, pause: Callable[[], None]) -> set[str]:
        """Ask as a scheduler would, and then leave nothing of it running.

        Returns the files that were still being written.
        """
        self.note_processes()
        # A shell does not pass the request on, and a loader's workers should not get it.
        asked = {*self._beyond_shells(), *self._held_shells}
        pause_between_steps(self._folder)
        with between_writes(self._living_pids) as cut_files:
            for process in asked:
                with contextlib.suppress(psutil.Error):
                    process.terminate()
        all_end(asked, GRACE_SECONDS, pause)
        return cut_files | self.kill()

    def kill(self) -> set[str]:
        """Without a chance to act on it, as by saving over a checkpoint."""
        pause_between_steps(self._folder)
        cut_files = end_all(self._tree.refresh)
        self._process.wait()
        return cut_files

    def _living_pids(self) -> list[int]:
        return [process.pid for process in self._tree.refresh() if is_alive(process)]

    def _beyond_shells(self) -> list[psutil.Process]:
        found = [psutil.Process(self._process.pid)] if self.exit_code() is None else []
        for process in found:
            with contextlib.suppress(psutil.Error):
                found += process.children() if _is_a_shell(process) else []
        return found


def _is_a_shell(process: psutil.Process) -> bool:
    """By its program, since a process takes the name of a script that it was started as."""
    with contextlib.suppress(psutil.Error):
        return os.path.basename(process.exe()) in _SHELLS
    return False


@contextlib.contextmanager
def hook_folder() -> Iterator[tuple[Path, Relay]]:
    """Where the hook reports. It is removed even if this process is killed."""
    with scratch_folder() as folder, witnessed() as relay:
        yield folder, relay

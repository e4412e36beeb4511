"""Let a script below this process get each signal once, as it would on its own.

The script shares this process's group, so that it keeps the terminal. A signal for the group, such
as Ctrl-C, has then reached it already, and one for this process alone has to be passed on. A
witness in the group tells the two apart: it blocks the signals, and says which are pending.
"""

import contextlib
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

RELAYED = (
    *(signal.SIGINT, signal.SIGTERM, signal.SIGHUP),
    *(signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2),
)
# A scheduler that signals a job's processes one by one has reached the witness by then.
SETTLE_SECONDS = 0.02

_WITNESS = """
import os, signal
while asked := os.read(0, 1):
    seen = asked[0] in signal.sigpending()
    if seen:
        signal.sigwait([asked[0]])
    os.write(1, bytes([seen]))
"""


class Relay:
    def __init__(self, witness: "subprocess.Popen[bytes]") -> None:
        self._witness = witness
        self._received: list[int] = []
        # Whether Ctrl-C has come, from either side.
        self.interrupted = False

    def note(self, number: int, _frame: object) -> None:
        self._received.append(number)
        self.interrupted |= number == signal.SIGINT

    def pass_on(self, send: Callable[[int], None]) -> None:
        while self._received:
            number = self._received.pop(0)
            time.sleep(SETTLE_SECONDS)
            if not self._was_for_the_group(number):
                send(number)

    def _was_for_the_group(self, number: int) -> bool:
        assert self._witness.stdin is not None
        assert self._witness.stdout is not None
        with contextlib.suppress(OSError):
            self._witness.stdin.write(bytes([number]))
            return self._witness.stdout.read(1) == b"\1"
        return False


@contextlib.contextmanager
def witnessed() -> Iterator[Relay]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED)  # which the witness inherits
    try:
        witness = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WITNESS],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with witness:
        yield Relay(witness)


@contextlib.contextmanager
def catching(relay: Relay) -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so, for the script to inherit."""
    caught = [number for number in RELAYED if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, relay.note) for number in caught}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

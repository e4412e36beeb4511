"""A scheduler's request to stop and a closed terminal keep what was finished, as Ctrl-C does."""

import math
import signal
import time

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# For cleaning up and saving, which an impatient second Ctrl-C would break off.
GRACE_SECONDS = 10.0

_latest = -math.inf


def stop_in_order() -> None:
    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)


def came() -> bool:
    return _latest > -math.inf


def ignore() -> None:
    """For when all is done, and a signal could only spoil the exit."""
    for number in _STOPPING:
        signal.signal(number, signal.SIG_IGN)


def _stop(_number: int, _frame: object) -> None:
    global _latest
    if time.monotonic() > _latest + GRACE_SECONDS:
        _latest = time.monotonic()
        raise KeyboardInterrupt

"""`watch --stop`: end a job between two steps, as `sys.exit` would, on every rank."""

import contextlib
import logging
import math
import time
from collections.abc import Callable

import psutil

from feedrate.agent.timeline import ring
from feedrate.jobs import track_roles
from feedrate.jobs.follower import Follower
from feedrate.jobs.script import GRACE_SECONDS, Script
from feedrate.jobs.track import Track
from feedrate.runners.processes import all_end
from feedrate.runners.signal_relay import Relay

# The ranks must all hear of their last step before any of them has passed it.
NOTICE_SECONDS = 0.25
_POLL_SECONDS = 0.02

_log = logging.getLogger("feedrate")


def stop_job(script: Script, follower: Follower, relay: Relay) -> None:
    def pause() -> None:
        time.sleep(_POLL_SECONDS)
        relay.pass_on(script.send_signal)

    script.hold_shells({track.facts.pid for track in follower.tracks})
    if _exits(follower, pause):
        script.await_launchers(pause)
    else:
        _log.warning("feedrate: The script could not be ended between two steps. It gets SIGTERM.")
    for path in sorted(script.end(pause)):
        _log.warning("feedrate: The script was ended while it wrote %r. Check that file.", path)


def _exits(follower: Follower, pause: Callable[[], None]) -> bool:
    """Whether every process with the main loader has gone."""
    follower.read()
    main = track_roles.main_track(follower.tracks)
    # A validation's loader may have been named, and its next fetch be an epoch away.
    if main and main.facts.evaluating:
        training = list(filter(_can_exit, track_roles.training(follower.tracks)))
        main = track_roles.main_track(training) or main
    if main is None or not _can_exit(main):
        return False
    ranks = track_roles.peers(main, follower.tracks)
    processes = []
    for track in ranks:
        with contextlib.suppress(psutil.Error):
            processes.append(psutil.Process(track.facts.pid))
    # One step for all, or those that went on would wait for the others, and fail, inside a step.
    last_item = max(track.items + _items_within(track, NOTICE_SECONDS) for track in ranks) + 1
    for track in ranks:
        track.exit_after(last_item if len(ranks) > 1 else track.items)
    patience_seconds = GRACE_SECONDS + 3 * max(map(_longest_turn_seconds, ranks))
    if all_end(processes, patience_seconds, pause):
        return True
    # It is in a long validation or another stage of training, or its ranks are not in step.
    follower.read()
    for track in follower.tracks:
        track.exit_after(0)
    return all_end(processes, GRACE_SECONDS, pause)


def _can_exit(track: Track) -> bool:
    """A thread that fetches ahead does not know where the steps end."""
    return not (track.facts.unobserved or track.facts.background)


def _items_within(track: Track, seconds: float) -> int:
    running_seconds = track.running_seconds
    return math.floor(seconds * track.steps / running_seconds) if running_seconds else 0


def _longest_turn_seconds(track: Track) -> float:
    """From one item to the next, with any validation or checkpoint that came between them."""
    arrivals = track.recent[:, ring.AT]
    return float((arrivals[1:] - arrivals[:-1]).max(initial=0.0))

"""Choose, from the loaders that offer themselves for trials, the one to hold."""

import contextlib
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from feedrate.agent.channel import readable
from feedrate.agent.errors import UsageError
from feedrate.agent.hook.offer import GO_ON, SERVE, SOCKET
from feedrate.jobs import track_roles
from feedrate.jobs.follower import Follower
from feedrate.jobs.track import Track
from feedrate.jobs.track_result import FEWEST_STEPS

POLL_SECONDS = 0.1
# A script whose loaders only evaluate is held after so many offers from each rank. So is one
# whose ranks wait so much alike that none is ever the slowest when it asks.
MOST_OFFERS = 20


@contextlib.contextmanager
def listening(folder: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(str(folder / SOCKET))
        except OSError as error:
            raise UsageError(
                f"Cannot make a socket in {folder}: {error}. Set TMPDIR to a short, local path."
            ) from None
        listener.listen(socket.SOMAXCONN)
        yield listener


def await_offer(
    listener: socket.socket, follower: Follower, goes_on: Callable[[], bool]
) -> tuple[Track, socket.socket] | None:
    """The loader that is now held, and the socket to its process. None if `goes_on` says no more.

    Other ranks come to a halt by themselves, at their own next offer or while they wait for it.
    """
    offers = 0
    while goes_on():
        if not readable([listener], POLL_SECONDS):
            follower.read()
            follower.meters.read_counters()
            continue
        connection, _ = listener.accept()
        with contextlib.suppress(OSError, ValueError), connection.makefile("rb", 0) as lines:
            name, last_chance = lines.readline().decode().split()
            follower.read()
            offers += 1
            track = next((each for each in follower.tracks if each.name == name), None)
            if track and _will_do(track, follower.tracks, last_chance == "1", offers):
                connection.sendall(SERVE)
                return track, connection
            connection.sendall(GO_ON)
        connection.close()
    follower.read()
    return None


def _will_do(track: Track, tracks: list[Track], last_chance: bool, offers: int) -> bool:
    main = track_roles.main_track(tracks)
    if main is None or main.facts.unobserved or track.steps < FEWEST_STEPS:
        return False
    peers = track_roles.peers(main, tracks)
    if offers > MOST_OFFERS * len(peers):
        return track in peers
    return track is main and (last_chance or not track.facts.evaluating)

"""Whether the end of an epoch costs so much that a short trial may not leave it out."""

from statistics import fmean

import numpy as np

from feedrate.timing.recording import Recording
from feedrate.timing.steady_state import second_epoch
from feedrate.timing.timeline import EPOCHS, RECORDS, SECONDS, Floats

# A first item that takes more of an epoch is a cost, whatever comes along with it.
LONGEST_MADE_UP_SHARE = 0.04


def restarts_matter(pilot: Recording, bias_share: float) -> bool:
    """By the wait for an epoch's first item alone."""
    window, records, waits = pilot.window, pilot.epoch_records, pilot.restart_waits_seconds
    if window is None or not records or not waits:
        return False
    return fmean(waits) - 1 / window.items_per_second > bias_share * records / window.rate


def crossings_matter(recordings: list[Recording], bias_share: float) -> bool:
    """Workers that are kept make up for a slow first item, as the next ones come along with it."""
    pilot = recordings[0]
    if not restarts_matter(pilot, bias_share):
        return False
    if restarts_matter(pilot, LONGEST_MADE_UP_SHARE):
        return True
    shares = [share for share in map(crossing_share, recordings) if share is not None]
    return not shares or fmean(shares) > bias_share


def crossing_share(recording: Recording) -> float | None:
    """Of an epoch, the time lost from the first one's last items to the second one's first.

    That includes the workers that have nothing left to do at the end. A bursty source lags least
    at the end of a burst, so the least lags on each side are compared.
    """
    timeline, window, records = recording.timeline, recording.window, recording.epoch_records
    if not (window and records and len(after := second_epoch(timeline))):
        return None
    end = timeline.epoch_ends[0]
    before = np.vstack([timeline.marks[timeline.marks[:, EPOCHS] == 0], end]) - end
    # No burst takes longer than the first, for which nothing was ready.
    reach_seconds = 2 * after[0, SECONDS]

    def least_lag_records(points: Floats) -> float:
        near = points[np.abs(points[:, SECONDS]) <= reach_seconds]
        return float(np.min(near[:, SECONDS] * window.rate - near[:, RECORDS]))

    return (least_lag_records(after) - least_lag_records(before)) / records

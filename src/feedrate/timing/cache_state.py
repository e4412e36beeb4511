"""Whether a dataset came from the device or from the page cache, going by the bytes read."""

from collections.abc import Iterator

from feedrate.agent.case import LocalFiles
from feedrate.model.result import CacheState, Caveat
from feedrate.timing.recording import Recording
from feedrate.timing.stats.sustained import Sustained
from feedrate.timing.trial_record import per_second

# Shares of the bytes asked for that came from the device. Footers are read twice, and a few
# pages of the program itself may be read in, so neither bound is exact.
COLD_SHARE = 0.8
WARM_SHARE = 0.05


def device_share(files: LocalFiles, pairs: list[tuple[Recording, Sustained]]) -> float | None:
    from_device = asked_for = 0.0
    for recording, found in pairs:
        device = per_second(recording.usage.disk_bytes, recording, found.window)
        asked = per_second(recording.usage.asked_bytes, recording, found.window)
        if device is None or asked is None:
            continue
        # Each of these can overstate: reads include the pipes between workers, and the files
        # include fields that were not selected.
        if records := recording.epoch_records:
            asked = min(asked, found.window.rate * files.total_bytes / records)
        from_device, asked_for = from_device + device, asked_for + asked
    return min(from_device / asked_for, 1.0) if asked_for else None


def state(share: float | None) -> CacheState | None:
    if share is None:
        return None
    return "cold" if share >= COLD_SHARE else "warm" if share <= WARM_SHARE else "mixed"


def caveats(files: LocalFiles, share: float | None) -> Iterator[Caveat]:
    if files.cache is None or files.cache == state(share):
        return
    if share is None:
        observed = "it could not be checked"
        cause = "That needs Linux, and trials long enough to show in its disk counters."
    else:
        observed = f"{share:.0%} of the bytes came from the device"
        cause = {
            "cold": "The files are in memory (tmpfs), mapped by another process, or on a file "
            "system whose reads Linux does not count.",
            "warm": "They do not stay in memory; the container's limit may be too low for them.",
        }[files.cache]
    yield Caveat(
        f"cache-not-{files.cache}", f"--cache {files.cache} was asked, but {observed}. {cause}"
    )

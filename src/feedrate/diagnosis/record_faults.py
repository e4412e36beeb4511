"""Wrong data in the pipeline as it is: records that come twice, and random values that repeat.

Each raises UnansweredError where a trial fails.
"""

from dataclasses import replace

from feedrate.agent.experiment.epoch_loop import REBUILDS
from feedrate.agent.profile import Profile
from feedrate.agent.record_check.frozen import Frozen
from feedrate.agent.record_check.frozen_task import FrozenTask
from feedrate.diagnosis import digests
from feedrate.diagnosis.record_check import MOST_SHARE, RecordCheck

# Halfway between each record once and twice.
LEAST_COPIES = 1.5
# Only the libraries with such settings have workers or caches that feedrate can look into.
_FREEZING = {"processes", "persistence", "cache"}


def copies(check: RecordCheck, profile: Profile) -> float | None:
    """How often each record comes, if the workers make it come more than once."""
    tunable = next((each for each in profile.tunables if each.copies_source), None)
    if profile.workers < 2 or tunable is None:
        return None
    digest = check.baseline()
    alone = check.digest({tunable.setting: 0}, 0, digest if digests.is_whole(digest) else None, 1)
    columns = range(min(digest.columns, alone.columns))
    if digests.is_whole(digest) and digests.is_whole(alone):
        copies = len(digests.rows(digest, 0)) / max(len(digests.rows(alone, 0)), 1)
    elif max(digests.copies(digest, alone, [each]) for each in columns) < LEAST_COPIES:
        return None
    else:
        # Augmentation makes copies differ in some parts, and different records may agree in
        # others, such as their place in a file. So all that is not random has to repeat.
        again = check.digest({tunable.setting: 0}, 1, alone, 1, 1)
        fixed = [each for each in columns if digests.overlap(alone, again, each) >= 0.5]
        copies = digests.copies(digest, alone, fixed or columns)
    return copies if copies >= LEAST_COPIES else None


def frozen(check: RecordCheck, profile: Profile, is_training: bool = False) -> Frozen | None:
    """The random numbers that the pipeline draws again and again, if any."""
    if _FREEZING.isdisjoint(profile.risks.values()):
        return None
    found = check.trials.ask({}, FrozenTask(is_training), MOST_SHARE)
    if found and check.between_epochs and found.kind != "record-seed":
        # That may be how the script seeds each epoch.
        return replace(found, in_epochs=False) if found.in_workers else None
    return found or _unheard_epoch(check, profile, is_training)


def _unheard_epoch(check: RecordCheck, profile: Profile, is_training: bool) -> Frozen | None:
    """Workers that start anew give the same first epoch, and another second one."""
    kept = next((each for each in profile.tunables if each.may_miss_epoch and each.now), None)
    if not kept or (check.between_epochs or "").startswith(REBUILDS):
        return None
    if not ((first := check.baseline()).pinned and len(first.epochs) > 1):
        return None
    anew = check.digest({kept.setting: False}, 0, first, 1)
    changed = [digests.missing(digests.rows(first, n), digests.rows(anew, n)) for n in (0, 1)]
    if changed[0] or not changed[1]:
        return None
    is_augmented = any(
        digests.match(first, anew, [each]) == "identical"
        and digests.distinct(digests.rows(first, 1, [each])) > 1
        for each in range(first.columns)
    )
    # Where the same records come in turn, no one may mean to call it, as for a validation set.
    if is_augmented and not (is_training or digests.is_shuffled(first)):
        return None
    # Other records at an epoch's start may be the same ones in another order.
    if not (is_augmented or digests.is_whole(first)):
        return None
    records = len(digests.rows(first, 1))
    return Frozen("unheard-epoch", "set_epoch", kept.where, changed[1], records, in_epochs=True)

"""Names for the settings of a pipeline with several stages."""

from collections import Counter
from collections.abc import Sequence


def setting_names(owners: Sequence[tuple[str, str]]) -> list[str]:
    """A name for each (stage, setting), in order: as short as it can be while it is unique.

    `buffer_size` if one stage has it, `shuffle.buffer_size` if several do, and
    `map[1].num_parallel_calls` for the second of several maps.
    """
    by_setting = Counter(setting for _, setting in owners)
    by_both = Counter(owners)
    seen: Counter[tuple[str, str]] = Counter()
    names = []
    for owner in owners:
        stage, setting = owner
        if by_setting[setting] == 1:
            names.append(setting)
        elif by_both[owner] == 1:
            names.append(f"{stage}.{setting}")
        else:
            names.append(f"{stage}[{seen[owner]}].{setting}")
        seen[owner] += 1
    return names

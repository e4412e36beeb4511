"""Signs that the files found are not the whole dataset, or are more than it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from feedrate.datasets.discovery import WILDCARD, Listing
from feedrate.datasets.sniff import IMAGE_SUFFIXES
from feedrate.datasets.storage import DataFile

_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}
_SHARD = re.compile(r"(?P<stem>.*)-\d+-of-(?P<count>\d{1,9})")


def suspicions(listing: Listing, format_name: str, files: Sequence[DataFile]) -> Iterator[str]:
    hidden_parts = {part for name in listing.hidden for part in name.split("/")}
    for folder in sorted(hidden_parts & _TABLE_LOGS.keys()):
        yield (
            f"This is a {_TABLE_LOGS[folder]} table, and its {folder} is not read: files that the "
            "table has replaced or removed count too. Vacuum it first, or name its live files."
        )
    pictures = [name for name in listing.hidden if _may_be_pictures(name)]
    if format_name == "image-folder" and pictures:
        yield (
            f"Passed over {len(pictures)} pictures or folders whose names start with _, such as "
            f"{pictures[0]}. Rename them to have them read."
        )
    # A glob or a single file leaves shards out on purpose.
    if not listing.exact and not WILDCARD.search(listing.name):
        shards = (_SHARD.match(file.relative) for file in files)
        found = Counter((shard["stem"], int(shard["count"])) for shard in shards if shard)
        for (stem, count), present in found.items():
            if present < count:
                yield f"Only {present} of the {count} shards of {stem} are here."


def _may_be_pictures(relative: str) -> bool:
    base = relative.rpartition("/")[2]
    if base.startswith(".") or base == "_SUCCESS" or "__MACOSX" in relative:
        return False
    return "." not in base or base.rpartition(".")[2].lower() in IMAGE_SUFFIXES

"""Stores that are a whole folder, which feedrate names and does not read."""

import re
from itertools import chain

from feedrate.datasets.discovery import Listing
from feedrate.datasets.signatures import Family, Unread, is_named_as_image
from feedrate.datasets.storage import DataFile

# Each is known by a name in it.
_STORE_MARK = re.compile(
    r"(?P<folder>(.*?/)??)((?P<zarr>\.zarray|\.zgroup|zarr\.json)|(?P<Lance>_versions)(/.*)?"
    r"|(?P<Delta>_delta_log)(/.*)?|(?P<Hudi>\.hoodie)(/.*)?|metadata/(?P<Iceberg>.*\.metadata\.json)"
    r"|(?P<LitData>chunk-\d+-\d+(\.\w+)?\.bin)|(?P<MDS>shard\.\d+\.mds(\.\w+)?))"
)
STORES = {
    "zarr": Unread("a zarr store", Family.FOLDER),
    "Lance": Unread("a Lance dataset", Family.FOLDER),
    "LitData": Unread("a LitData dataset", Family.FOLDER),
    "MDS": Unread("a Mosaic MDS dataset", Family.FOLDER),
    "Delta": Unread("a Delta Lake table", Family.TABLE),
    "Hudi": Unread("a Hudi table", Family.TABLE),
    "Iceberg": Unread("an Iceberg table", Family.TABLE),
}
# Those whose files a glob may choose from.
_GLOBBED = ("Lance", "Delta", "Hudi", "Iceberg")


def stores_in(listing: Listing) -> dict[str, Unread]:
    """What each is, by its folder. A glob chooses files, so it may reach into a table."""
    visible = (file.relative for file in listing.files if not is_named_as_image(file.relative))
    names = chain(listing.hidden, visible)
    marks = filter(None, map(_STORE_MARK.fullmatch, names))
    return {
        mark["folder"]: STORES[name]
        for mark in marks
        for name in STORES
        if mark[name] and (name not in _GLOBBED or not listing.is_glob)
    }


def store_of(file: DataFile, stores: dict[str, Unread]) -> Unread | None:
    ends = (slash.end() for slash in re.finditer("^|/", file.relative))
    return next(filter(None, (stores.get(file.relative[:end]) for end in ends)), None)

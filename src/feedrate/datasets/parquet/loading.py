"""Open Parquet files, as a Petastorm dataset where its schema lies beside them."""

from dataclasses import replace

from feedrate.datasets.base import Dataset, Found
from feedrate.datasets.discovery import file_size
from feedrate.datasets.faults import Fault
from feedrate.datasets.parquet.dataset import ParquetDataset
from feedrate.datasets.parquet.footers import opened, parquet_file
from feedrate.datasets.petastorm.dataset import PetastormDataset
from feedrate.datasets.petastorm.schema import SCHEMA_KEY, read_schema
from feedrate.datasets.remote import is_url
from feedrate.datasets.storage import DataFile

_METADATA = "_common_metadata"


def load(found: Found) -> Dataset:
    # A link to one remote file may grant no access to its neighbours.
    if found.exact and is_url(found.root):
        return ParquetDataset(found)
    # The user may have named one partition, whose schema lies above it.
    root, partitions = found.root, ""
    while (size_bytes := file_size(f"{root}/{_METADATA}")) is None:
        root, _, folder = root.rpartition("/")
        if "=" not in folder:
            return ParquetDataset(found)
        partitions = f"{folder}/{partitions}"
    metadata = DataFile(f"{root}/{_METADATA}", size_bytes, _METADATA)
    with opened(metadata) as source:
        pickled = (parquet_file(metadata, source).metadata.metadata or {}).get(SCHEMA_KEY)
    if pickled is None:
        return ParquetDataset(found)
    try:
        declared = read_schema(pickled)
    except Fault as fault:
        fault.remedy += " Without that file, the rest reads as plain Parquet."
        raise fault.of(f"The Petastorm schema in {metadata.name}") from None
    files = [replace(f, relative=partitions + f.relative) for f in found.files]
    return PetastormDataset(replace(found, root=root, files=tuple(files)), declared)

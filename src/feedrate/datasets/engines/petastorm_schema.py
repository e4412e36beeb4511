"""Give Petastorm a schema rebuilt from the inert reading, so that it unpickles nothing.

Its own unpickler allows every built-in, `eval` among them. Its one other pickle, the index of row
groups, is read only for a row group selector, and `np.load` refuses arrays of objects.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import numpy as np
from petastorm import codecs
from petastorm.etl import dataset_metadata
from petastorm.unischema import Unischema, UnischemaField

from feedrate.datasets.base import Dataset
from feedrate.datasets.petastorm.dataset import PetastormDataset
from feedrate.datasets.petastorm.schema import Declared

_TYPES = {"string": np.str_, "bytes": np.bytes_, "decimal": Decimal}


@contextmanager
def inert_schema(dataset: Dataset) -> Iterator[None]:
    """Open a reader inside this. Its workers are sent the schema, and never load one."""

    def get_schema(_: Any) -> Any:
        if not isinstance(dataset, PetastormDataset):
            raise dataset_metadata.PetastormMetadataError("The dataset is plain Parquet.")
        return Unischema("schema", [_field(field) for field in dataset.declared.values()])

    # Every load of a schema goes through this one function.
    original = dataset_metadata.get_schema
    dataset_metadata.get_schema = get_schema
    try:
        yield
    finally:
        dataset_metadata.get_schema = original


def _field(declared: Declared) -> Any:
    dtype = _TYPES.get(declared.type) or np.dtype(declared.type).type
    if declared.codec == "scalar":
        # The Spark type matters only for writing.
        codec = codecs.ScalarCodec(None)
    elif declared.codec == "npy":
        codec = codecs.NdarrayCodec()
    elif declared.codec == "npz":
        codec = codecs.CompressedNdarrayCodec()
    elif declared.codec == "image":
        codec = codecs.CompressedImageCodec(declared.image_kind)
    else:
        # An unknown codec is someone's code, so its cells stay as stored.
        return UnischemaField(declared.name, bytes, (), None, declared.nullable)
    return UnischemaField(declared.name, dtype, declared.shape, codec, declared.nullable)

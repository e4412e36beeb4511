# TEMPORARY: api/generate.py imports this by name.
# ruff: noqa
from feedrate.datasets.formats.tfrecord.tfrecord_dataset import write_sparse as write_sparse

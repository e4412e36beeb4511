# TEMPORARY: api/generate.py imports this by name.
# ruff: noqa
from feedrate.datasets.formats.parquet.samples import write_petastorm as write

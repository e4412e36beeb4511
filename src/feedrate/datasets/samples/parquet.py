# TEMPORARY: api/generate.py imports this by name.
# ruff: noqa
from feedrate.datasets.formats.parquet.samples import write_images as write_images
from feedrate.datasets.formats.parquet.samples import write_table as write_table

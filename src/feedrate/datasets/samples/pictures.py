# TEMPORARY: api/generate.py imports this by name.
# ruff: noqa
from feedrate.datasets.formats.webdataset import write_sample as write_tars
from feedrate.datasets.formats.image_folder import write_sample as write_folders

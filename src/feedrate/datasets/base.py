"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.datasets.format import CHUNK_BYTES as CHUNK_BYTES
from feedrate.datasets.format import CHUNK_IMAGES as CHUNK_IMAGES
from feedrate.datasets.format import CHUNKS_SEARCHED as CHUNKS_SEARCHED
from feedrate.datasets.format import Found as Found
from feedrate.datasets.format import Chunk as Chunk
from feedrate.datasets.format import Dataset as Dataset
__all__ = ['CHUNK_BYTES', 'CHUNK_IMAGES', 'CHUNKS_SEARCHED', 'Found', 'Chunk', 'Dataset']

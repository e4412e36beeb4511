"""Seeded sample data: what to generate, and the random values that several formats share."""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feedrate.datasets.columns import Array

CLASSES = 10
# A picture is a coarse random grid, smoothed, with a little noise: like a photograph, it
# neither collapses under compression nor defeats it.
_GRID = 8
_NOISE_LEVELS = 8
# Petastorm's default.
JPEG_QUALITY = 80
# Codes from the PNG specification.
_SUB_FILTER, _RGB = 1, 2


@dataclass(frozen=True)
class Plan:
    records: int
    files: int
    seed: int
    image_size: int
    image_format: str
    ids_per_record: int
    rows: str

    def shards(self) -> Iterator[tuple[str, range, np.random.Generator]]:
        """For each file: its part of a name, its records' numbers, and its own random numbers."""
        for index in range(self.files):
            start, stop = (self.records * i // self.files for i in (index, index + 1))
            name = f"{index:05d}-of-{self.files:05d}"
            yield name, range(start, stop), np.random.default_rng([self.seed, index])

    @property
    def image_suffix(self) -> str:
        return "jpg" if self.image_format == "jpeg" else self.image_format

    def picture(self, random: np.random.Generator) -> bytes:
        from PIL import Image

        size = self.image_size
        grid = random.integers(0, 256 - _NOISE_LEVELS, (_GRID, _GRID, 3), np.uint8)
        smooth = np.asarray(Image.fromarray(grid).resize((size, size), Image.Resampling.BILINEAR))
        noise = random.integers(0, _NOISE_LEVELS, (size, size, 1), np.uint8)
        if self.image_format == "png":
            return _png(smooth + noise)
        output = io.BytesIO()
        Image.fromarray(smooth + noise).save(output, "JPEG", quality=JPEG_QUALITY)
        return output.getvalue()


def _png(pixels: Array) -> bytes:
    """RGB as OpenCV, and so Petastorm, writes it: the Sub filter, then run-length deflate.

    OpenCV is optional and Pillow offers no choice of filter; its own choice takes twice as long
    to decode.
    """
    height, width, _ = pixels.shape
    differences = np.diff(pixels, axis=1, prepend=np.uint8(0)).reshape(height, -1)
    lines = np.insert(differences, 0, _SUB_FILTER, axis=1)
    deflater = zlib.compressobj(1, strategy=zlib.Z_RLE)
    chunks = (
        b"IHDR" + struct.pack(">II5B", width, height, 8, _RGB, 0, 0, 0),
        b"IDAT" + deflater.compress(lines.tobytes()) + deflater.flush(),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def groups(numbers: range, size: int) -> Iterator[range]:
    return (numbers[start : start + size] for start in range(0, len(numbers), size))

"""What to generate, and the random values that several kinds share."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from feedrate.datasets.images import encode_image

CLASSES = 10
# A picture is a coarse random grid, smoothed, with a little noise: like a photograph, it
# neither collapses under compression nor defeats it.
_GRID = 8
_NOISE_LEVELS = 8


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
        return encode_image(smooth + noise, self.image_format)


def groups(numbers: range, size: int) -> Iterator[range]:
    return (numbers[start : start + size] for start in range(0, len(numbers), size))

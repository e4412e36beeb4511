"""The TIFFs that Pillow would not deliver whole.

Without a word it cuts colour to 8 bits, wraps signed bytes and unsigned 32-bit numbers, drops bands
past the third, and gives only the first page. tifffile returns what is stored.
"""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from feedrate.datasets.columns import Array
from feedrate.datasets.faults import Damage, Fault, Unsupported, check_record_size

# What every build of Pillow reads, by TIFF's numbers: none, three of fax, LZW, two of JPEG, two of
# Deflate, and PackBits. For most of them, tifffile needs imagecodecs.
_PILLOW_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32946, 32773)
_COLOURS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_PILLOW_GREYS = ("uint16", "int16", "int32", "float32")

# It logs what it finds odd in each file, and Python would print that.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def decode(data: bytes) -> Array | None:
    """None where Pillow gives every value."""
    with _pages(data) as pages:
        if not pages:
            return None
        arrays = [_pixels(page) for page in pages]
        return np.stack(arrays) if len(arrays) > 1 else arrays[0]


def describe(data: bytes) -> tuple[str, tuple[int, ...]] | None:
    """The type and the shape that `decode` would return."""
    with _pages(data) as pages:
        if not pages:
            return None
        shape = _shape(pages[0])
        return pages[0].dtype.name, (len(pages), *shape) if len(pages) > 1 else shape


@contextmanager
def _pages(data: bytes) -> Iterator[list[Any]]:
    try:
        # Its readers of microscopes' own variants would go on to other files.
        with tifffile.TiffFile(io.BytesIO(data), is_ome=False) as file:
            every: list[Any] = list(file.pages)
            # tifffile only logs that a page is missing. The last one points to no next.
            end = file.pages.next_page_offset or 0
            if data[end : end + file.tiff.offsetsize] != bytes(file.tiff.offsetsize):
                raise Damage("the tiff image is corrupt or cut off (a page is missing)")
            pages = [page for page in every if not (page.is_reduced or page.is_mask)] or every[:1]
            first = pages[0]
            if len(pages) == 1 and first is every[0] and _suits_pillow(first, file):
                yield []
                return
            if max(map(_end, pages)) > len(data):
                raise Damage("the tiff image is corrupt or cut off")
            if first.dtype is None:
                raise Unsupported(f"the tiff image has samples of {first.bitspersample} bits")
            if len({(_shape(page), page.dtype) for page in pages}) > 1:
                raise Unsupported("the pages of the tiff image differ in size or type")
            check_record_size(len(pages) * first.nbytes)
            yield pages
    except (Fault, MemoryError):
        raise
    except Exception as error:
        # It passes on the errors of its codecs, struct and numpy as they are.
        raise Damage(f"the tiff image is corrupt or cut off ({error})") from None


def _suits_pillow(page: Any, file: Any) -> bool:
    is_swapped = file.byteorder == ">"
    if page.compression not in _PILLOW_COMPRESSIONS or page.imagedepth > 1:
        return False
    if page.dtype is None or (is_swapped and file.is_bigtiff):
        return False
    if page.dtype.name not in ("uint8", "bool"):
        is_grey = page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel == 1
        # It swaps the bytes of some compressed big-endian types twice.
        is_safe = page.dtype.name == "uint16" or not is_swapped
        return is_grey and is_safe and page.dtype.name in _PILLOW_GREYS and page.bitspersample >= 12
    has_alpha = page.extrasamples == (EXTRASAMPLE.UNASSALPHA,) and page.planarconfig == 1
    has_alpha &= page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE)
    # OpenCV writes alpha without saying what the fourth band is.
    has_alpha |= (
        page.photometric == PHOTOMETRIC.RGB
        and page.shape[2:] == (4,)
        and not page.extrasamples
        and page.planarconfig == 1
    )
    return bool(page.samplesperpixel == _COLOURS.get(page.photometric, 0) + has_alpha)


def _end(page: Any) -> int:
    return int(max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))))


def _shape(page: Any) -> tuple[int, ...]:
    sizes = dict(zip(page.axes, page.shape, strict=True))
    return tuple(sizes[axis] for axis in "ZYXS" if axis in sizes)


def _pixels(page: Any) -> Array:
    if page.photometric == PHOTOMETRIC.PALETTE:
        raise Unsupported("the tiff image has a palette, with several pages or more than 8 bits")
    try:
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise NotImplementedError(f"the compression {getattr(page.compression, 'name', '')}")
        if page.predictor not in tifffile.TIFF.UNPREDICTORS:
            raise NotImplementedError("its predictor")
        stored: Array = page.asarray(maxworkers=1)
    except (NotImplementedError, ImportError) as error:
        raise Unsupported(
            f"tifffile has no decoder for this tiff image ({error})",
            "Most come with: pip install imagecodecs",
        ) from None
    order = [page.axes.index(axis) for axis in "ZYXS" if axis in page.axes]
    return np.ascontiguousarray(stored.transpose(order))

"""Pictures to arrays: height x width for grey, and a last axis of RGB or RGBA otherwise."""

import functools
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from feedrate.datasets.limits import Damage, check_record_size
from feedrate.datasets.png import BEATS_OPENCV, decode_simple, png_header
from feedrate.datasets.ragged import Array
from feedrate.datasets.sniff import LFS_POINTER, image_kind
from feedrate.model.dataset import Field


@functools.cache
def _opencv() -> Any:
    try:
        import cv2
    except ImportError:
        return None
    return cv2


def decode_image(data: bytes) -> Array:
    kind = _kind(data)
    if kind == "png" and (header := png_header(data)):
        height, width, channels, depth, _ = header
        check_record_size(height * width * channels * depth // 8)
        short_cut = BEATS_OPENCV or _opencv() is None
        if short_cut and (pixels := decode_simple(data, header)) is not None:
            return pixels
        # OpenCV is the faster, but it would fill in a cut-off JPEG without complaint.
        if _opencv() is not None:
            return _with_opencv(data, channels)
        if depth == 16 and channels > 1:
            raise Damage(
                "a 16-bit colour PNG needs OpenCV, as Pillow would cut it to 8 bits "
                "(pip install opencv-python-headless)"
            )
    with _pillow(data, kind) as image:
        mode = _plain_mode(image)
        return np.array(image if mode == image.mode else image.convert(mode), _dtype(image, kind))


def describe_image(name: str, data: bytes) -> Field:
    """What `decode_image` would return, from the header alone."""
    kind = _kind(data)
    if kind == "png" and (header := png_header(data)):
        height, width, channels, depth, _ = header
        type_name = f"uint{depth}"
    else:
        from PIL.Image import getmodebands

        with _pillow(data, kind) as image:
            height, width, channels = image.height, image.width, getmodebands(_plain_mode(image))
            type_name = _dtype(image, kind)
    shape = (height, width) if channels == 1 else (height, width, channels)
    return Field(name=name, type=type_name, shape=shape, encoding=kind)


def _kind(data: bytes) -> str:
    if kind := image_kind(data):
        return kind
    if data.startswith(LFS_POINTER):
        raise Damage("it is a Git LFS pointer, not the picture (git lfs pull fetches that)")
    raise Damage("the bytes are no image of a known kind")


def _with_opencv(data: bytes, channels: int) -> Array:
    cv2 = _opencv()
    try:
        image: Array | None = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        image = None
    if image is None:
        raise Damage("the png image is corrupt or cut off")
    if channels == 1:
        return image
    swap = cv2.COLOR_BGRA2RGBA if channels == 4 else cv2.COLOR_BGR2RGB
    return np.asarray(cv2.cvtColor(image, swap))


def _plain_mode(image: Any) -> str:
    if image.mode in ("P", "PA", "LA", "CMYK", "YCbCr"):
        return "RGBA" if "A" in image.mode or "transparency" in image.info else "RGB"
    return "L" if image.mode == "1" else str(image.mode)


def _dtype(image: Any, kind: str) -> str:
    if image.mode.startswith("I;16") or (image.mode == "I" and kind == "ppm"):
        return "uint16"
    # Pillow before 10.3 widens a 16-bit grey PNG.
    return {"I": "uint16" if kind == "png" else "int32", "F": "float32"}.get(image.mode, "uint8")


@contextmanager
def _pillow(data: bytes, kind: str) -> Iterator[Any]:
    from PIL import Image

    try:
        # Naming the format keeps Pillow from its plug-ins that run other programs.
        with Image.open(io.BytesIO(data), formats=[kind.upper()]) as image:
            check_record_size(image.width * image.height * len(image.getbands()))
            yield image
    except Damage:
        raise
    except Exception as error:
        # Pillow's decoders raise many types, SyntaxError among them.
        raise Damage(f"the {kind} image is corrupt or cut off ({error})") from None

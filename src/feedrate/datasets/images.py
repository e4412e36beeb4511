"""Pictures to arrays: height x width for grey, and a last axis of RGB or RGBA otherwise."""

import functools
import io
from typing import Any

import numpy as np

from feedrate.datasets.limits import Damage, check_record_size
from feedrate.datasets.ragged import Array
from feedrate.datasets.sniff import image_kind

# The IHDR chunk always comes first, which fixes these positions.
_PNG_DEPTH, _PNG_COLOUR = 24, 25
_PNG_CHANNELS = {0: 1, 2: 3, 6: 4}


@functools.cache
def _opencv() -> Any:
    try:
        import cv2
    except ImportError:
        return None
    return cv2


def is_deep_png(data: bytes) -> bool:
    return image_kind(data) == "png" and data[_PNG_DEPTH : _PNG_DEPTH + 1] == bytes([16])


def decode_image(data: bytes) -> Array:
    kind = image_kind(data)
    if kind is None:
        raise Damage("the bytes are no image of a known kind")
    if kind == "png" and len(data) > _PNG_COLOUR and data[_PNG_COLOUR] in _PNG_CHANNELS:
        depth, channels = data[_PNG_DEPTH], _PNG_CHANNELS[data[_PNG_COLOUR]]
        pixels = int.from_bytes(data[16:20], "big") * int.from_bytes(data[20:24], "big")
        check_record_size(pixels * channels * depth // 8)
        # OpenCV is the faster, but it would fill in a cut-off JPEG without complaint.
        if depth >= 8 and _opencv() is not None:
            return _with_opencv(data, channels)
        if depth == 16 and channels > 1:
            raise Damage(
                "a 16-bit colour PNG needs OpenCV, as Pillow would cut it to 8 bits "
                "(pip install opencv-python-headless)"
            )
    return _with_pillow(data, kind)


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


def _with_pillow(data: bytes, kind: str) -> Array:
    from PIL import Image

    try:
        # Naming the format keeps Pillow from its plug-ins that run other programs.
        with Image.open(io.BytesIO(data), formats=[kind.upper()]) as image:
            check_record_size(image.width * image.height * len(image.getbands()))
            if image.mode in ("1", "P", "PA", "LA", "CMYK", "YCbCr"):
                alpha = "A" in image.mode or "transparency" in image.info
                return np.array(image.convert("L" if image.mode == "1" else "RGB" + "A" * alpha))
            if kind == "png" and image.mode == "I":
                # Pillow before 10.3 widens 16-bit grey.
                return np.array(image, np.uint16)
            return np.array(image)
    except Damage:
        raise
    except Exception as error:
        # Pillow's decoders raise many types, SyntaxError among them.
        raise Damage(f"the {kind} image is corrupt or cut off ({error})") from None


def encode_image(pixels: Array, kind: str) -> bytes:
    from PIL import Image

    output = io.BytesIO()
    # Level 1 is what OpenCV, and so Petastorm, writes. JPEG ignores it.
    Image.fromarray(pixels).save(output, kind.upper(), compress_level=1, quality=90)
    return output.getvalue()

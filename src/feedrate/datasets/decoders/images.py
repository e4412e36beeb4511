"""Pictures to arrays: height x width for grey, and a last axis of RGB or RGBA otherwise.

Every bit, band and frame is delivered, or the picture is refused. Several frames make a first axis.
"""

import functools
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from feedrate.datasets.columns import Array
from feedrate.datasets.decoders import jpeg, png
from feedrate.datasets.decoders.png import BEATS_OPENCV, Header, decode_simple, png_header
from feedrate.datasets.faults import Damage, Fault, OverLimit, Unsupported, check_record_size
from feedrate.datasets.signatures import WEB_PAGE, image_kind, other_format
from feedrate.model.dataset import Field
from feedrate.model.magic import LFS_POINTER

# A JPEG's further pictures are previews and depth maps, and a TIFF's pages are seen to elsewhere.
_ANIMATED = ("gif", "png", "webp")
_PPM_GAP = rb"(?:\s|#[^\n\r]*[\n\r])+"
_COLOUR_PPM = re.compile(rb"P6%s(\d{1,9})%s(\d{1,9})%s(\d{1,9})\s" % ((_PPM_GAP,) * 3))
# From the JPEG specification: the markers that start a frame, and those of the usual processes.
_JPEG_FRAMES = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_USUAL_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)
# From the BMP header's definition: bit fields, and a JPEG or a PNG inside.
_UNUSUAL_BMP_COMPRESSIONS = (3, 4, 5, 6)
# SGI's tag ImageDepth, which makes a page a volume.
_TIFF_DEPTH = 32997


@functools.cache
def _opencv() -> Any:
    try:
        import cv2
    except ImportError:
        return None
    return cv2


def decode_alike(cells: Sequence[bytes | None]) -> Array | None:
    """Usual pictures of one size, straight into one array. None for others, sound or not."""
    pictures = jpeg.decode_alike(cells)
    return png.decode_alike(cells) if pictures is None else pictures


def decode_image(data: bytes) -> Array:
    kind = _kind(data)
    if kind == "jpeg" and (pixels := jpeg.decode_alike([data])) is not None:
        return np.asarray(pixels[0])
    if kind == "png" and (header := _still_png(data)):
        height, width, channels, depth, _ = header
        check_record_size(height * width * channels * depth // 8)
        short_cut = BEATS_OPENCV or _opencv() is None
        if short_cut and (pixels := decode_simple(data, header)) is not None:
            return pixels
        # OpenCV is the faster, but it would fill in a cut-off JPEG without complaint.
        if _opencv() is not None:
            return _with_opencv(data, channels)
        if depth == 16 and channels > 1:
            raise Unsupported(
                "a 16-bit colour PNG needs OpenCV, as Pillow would cut it to 8 bits",
                "Install it with: pip install opencv-python-headless",
            )
    if kind == "tiff" and (pixels := _usual_tiff(data)) is not None:
        return pixels
    if kind == "tiff" and (pixels := _tiff().decode(data)) is not None:
        return np.asarray(pixels)
    if kind == "ppm" and (grey := _deep_colour_as_grey(data)):
        pixels = decode_image(grey)
        return pixels.reshape(len(pixels), -1, 3)
    with _pillow(data, kind) as image:
        mode, dtype, count = _plain_mode(image), _dtype(image, kind), _frames(image, kind)
        if count == 1:
            return np.array(image if mode == image.mode else image.convert(mode), dtype)
        frames = []
        for index in range(count):
            image.seek(index)
            frames.append(np.array(image.convert(mode), dtype))
        return np.stack(frames)


def describe_image(name: str, data: bytes) -> Field:
    """What `decode_image` would return, from the header alone."""
    kind = _kind(data)
    type_name, shape = _form(data, kind)
    return Field(name=name, type=type_name, shape=shape, encoding=kind)


def _form(data: bytes, kind: str) -> tuple[str, tuple[int, ...]]:
    if kind == "png" and (header := _still_png(data)):
        return f"uint{header.bits}", _shape(1, header.height, header.width, header.channels)
    if kind == "tiff" and (form := _tiff().describe(data)):
        return form[0], form[1]
    if kind == "ppm" and (grey := _deep_colour_as_grey(data)):
        type_name, (height, samples) = _form(grey, kind)
        return type_name, (height, samples // 3, 3)
    from PIL.Image import getmodebands

    with _pillow(data, kind) as image:
        type_name, channels = _dtype(image, kind), getmodebands(_plain_mode(image))
        return type_name, _shape(_frames(image, kind), image.height, image.width, channels)


def _shape(frames: int, height: int, width: int, channels: int) -> tuple[int, ...]:
    return (frames,) * (frames > 1) + (height, width) + (channels,) * (channels > 1)


def _kind(data: bytes) -> str:
    if kind := image_kind(data):
        return kind
    if data.startswith(LFS_POINTER):
        raise Unsupported("it is a Git LFS pointer, not the picture", "Fetch that: git lfs pull")
    # A web page in a picture's place is a download that failed.
    if (other := other_format(data)) and other is not WEB_PAGE:
        raise Unsupported(f"it is {other.name}")
    raise Damage("the bytes are no image of a known kind")


def _tiff() -> Any:
    """Imported late, since few datasets need it."""
    from feedrate.datasets.decoders import tiff

    return tiff


def _usual_tiff(data: bytes) -> Array | None:
    """One page of 8-bit grey or RGB. Asking tifffile first would double the time of a small one."""
    from PIL.TiffImagePlugin import BITSPERSAMPLE, SAMPLEFORMAT, SAMPLESPERPIXEL

    # What Pillow refuses, tifffile may read, or else name the fault of.
    with suppress(Fault), _pillow(data, "tiff") as image:
        tags, bands = image.tag_v2, len(image.getbands())
        is_bytes = tags.get(BITSPERSAMPLE) == (8,) * bands and {*tags.get(SAMPLEFORMAT, ())} <= {1}
        is_all = tags.get(SAMPLESPERPIXEL, 1) == bands and _TIFF_DEPTH not in tags
        if image.mode in ("L", "RGB") and is_bytes and is_all and not image.is_animated:
            return np.array(image)
    return None


def _still_png(data: bytes) -> Header | None:
    header = png_header(data)
    # An animation is announced before the first pixels.
    if data.find(b"\0\0\0\x08acTL", 0, data.find(b"IDAT")) < 0:
        return header
    if header and header.bits == 16:
        raise Unsupported("it is an animated PNG of 16 bits")
    return None


def _deep_colour_as_grey(data: bytes) -> bytes | None:
    """Pillow keeps 16 bits only of grey, and a colour PPM is a grey one three times as wide."""
    header = _COLOUR_PPM.match(data)
    if not header or int(header[3]) < 256:
        return None
    return b"P5 %d %s %s " % (3 * int(header[1]), header[2], header[3]) + data[header.end() :]


def _frames(image: Any, kind: str) -> int:
    count = int(getattr(image, "n_frames", 1)) if kind in _ANIMATED else 1
    if count > 1:
        check_record_size(count * image.width * image.height * len(_plain_mode(image)))
    return count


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
    # A GIF's later frames have palettes of their own, whatever the first one's is.
    is_grey_gif = image.format == "GIF" and image.mode == "L" and image.is_animated
    if is_grey_gif or image.mode in ("P", "PA", "LA", "CMYK", "YCbCr"):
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
    except (Fault, MemoryError):
        raise
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise OverLimit(f"the {kind} image is over Pillow's limit of {most} pixels") from None
    except Exception as error:
        # Pillow's decoders raise many types, and the same ones for a variant that they lack.
        if variant := _unread_variant(data, kind):
            raise Unsupported(f"it is {variant}, which Pillow cannot decode") from None
        raise Damage(f"the {kind} image is corrupt or cut off ({error})") from None


def _unread_variant(data: bytes, kind: str) -> str | None:
    if kind == "bmp" and int.from_bytes(data[30:34], "little") in _UNUSUAL_BMP_COMPRESSIONS:
        is_whole = int.from_bytes(data[2:6], "little") == len(data)
        return "a BMP with an unusual layout of bits" if is_whole else None
    # Each segment of a JPEG is 0xFF, a marker, and its own length.
    at = 2
    while kind == "jpeg" and len(segment := data[at : at + 10]) == 10 and segment[0] == 0xFF:
        marker, bits, channels = segment[1], segment[4], segment[9]
        if marker in _JPEG_FRAMES:
            if bits != 8 or channels not in (1, 3, 4):
                return f"a JPEG of {bits} bits and {channels} channel(s)"
            return None if marker in _USUAL_JPEG_FRAMES else "a JPEG with an unusual coding"
        at += 2 + int.from_bytes(segment[2:4], "big")
    return None

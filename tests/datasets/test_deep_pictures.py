"""Every bit, band and frame of a picture is delivered, or it is refused as unsupported."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from feedrate.datasets.decoders import images
from feedrate.datasets.decoders.images import decode_image, describe_image
from feedrate.datasets.faults import Damage, Fault, OverLimit, Unsupported
from tests.datasets.builders import picture, pixels


def assert_delivers(data, array):
    decoded, described = decode_image(data), describe_image("x", data)
    assert np.array_equal(decoded, array)
    assert (described.type, described.shape) == (decoded.dtype.name, array.shape)


def tiff(*pages, byteorder="<", bigtiff=False, **options):
    output = io.BytesIO()
    with tifffile.TiffWriter(output, byteorder=byteorder, bigtiff=bigtiff) as writer:
        for page in pages:
            writer.write(page, **{"photometric": "minisblack", "metadata": None, **options})
    return output.getvalue()


@settings(max_examples=300)
@given(
    dtype=st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "u8", "f2", "f4", "f8"]),
    bands=st.integers(1, 5),
    pages=st.sampled_from([1, 1, 2]),
    byteorder=st.sampled_from("<>"),
    bigtiff=st.booleans(),
    planar=st.booleans(),
    compression=st.sampled_from([None, "zlib"]),
    extra=st.sampled_from(["unspecified", "unassalpha", "assocalpha"]),
)
def test_a_tiff_gives_its_stored_values(dtype, bands, pages, planar, extra, **options):
    shape = (pages, 6, 7, bands)
    if dtype[0] == "f":
        array = np.random.default_rng(0).random(shape).astype(dtype)
    else:
        array = pixels(*shape, dtype=np.dtype("u" + dtype[1])).view(dtype)
    colours = 3 if bands >= 3 else 1
    options["photometric"] = "rgb" if colours == 3 else "minisblack"
    if bands == 1:
        stored = array = array[..., 0]
    else:
        options["planarconfig"] = "separate" if planar else "contig"
        options["extrasamples"] = [extra] * (bands - colours)
        stored = np.moveaxis(array, -1, 1) if planar else array
    if (dtype, bands, extra, pages, planar) == ("u1", 2, "unassalpha", 1, False):
        data = tiff(*stored, **options)
        # Grey with alpha may come as RGBA, as it does from a PNG.
        assert np.array_equal(decode_image(data)[..., [0, -1]], array[0])
    else:
        assert_delivers(tiff(*stored, **options), array if pages > 1 else array[0])


def test_a_deep_tiff_in_a_compression_that_needs_a_package_is_exact_or_names_it():
    array = pixels(4, 5, 3, dtype=np.uint16)
    data = pytest.importorskip("cv2").imencode(".tiff", array[..., ::-1])[1].tobytes()
    if tifffile.COMPRESSION.LZW in tifffile.TIFF.DECOMPRESSORS:
        assert_delivers(data, array)
    else:
        with pytest.raises(Unsupported, match="LZW") as caught:
            decode_image(data)
        assert "pip install imagecodecs" in caught.value.remedy


def test_a_tiffs_preview_is_no_page_and_unlike_pages_are_refused():
    output = io.BytesIO()
    with tifffile.TiffWriter(output) as writer:
        writer.write(pixels(8, 8))
        writer.write(pixels(2, 2), subfiletype=1)
    assert_delivers(output.getvalue(), pixels(8, 8))
    with pytest.raises(Unsupported, match="differ in size"):
        decode_image(tiff(pixels(8, 8), pixels(2, 2)))


@pytest.mark.parametrize("pages", [1, 3])
def test_a_cut_off_deep_tiff_is_damage(pages):
    array = pixels(pages, 4, 4, 3, dtype=np.uint16)
    data = tiff(*array, photometric="rgb")
    for size_bytes in range(4, len(data), 7):
        with pytest.raises(Damage):
            decode_image(data[:size_bytes])


@given(st.integers(4, 300), st.integers(0, 255))
def test_no_changed_byte_of_a_tiff_raises_anything_but_a_fault(position, value):
    data = bytearray(tiff(pixels(4, 4, 3, dtype=np.uint16), photometric="rgb"))
    data[position % len(data)] = value
    try:
        decoded = decode_image(bytes(data))
    except Fault:
        return
    assert decoded.shape == describe_image("x", bytes(data)).shape


def test_a_16_bit_colour_ppm_keeps_its_bits():
    array = pixels(4, 5, 3, dtype=np.uint16)
    assert_delivers(b"P6\n# a note\n5 4\n65535\n" + array.astype(">u2").tobytes(), array)


def test_a_16_bit_grey_png_with_alpha_is_exact_or_refused(monkeypatch):
    def chunk(kind, body):
        return struct.pack(f">I4s{len(body)}sI", len(body), kind, body, zlib.crc32(kind + body))

    array = pixels(4, 5, 2, dtype=np.uint16)
    lines = b"".join(b"\0" + line.astype(">u2").tobytes() for line in array)
    data = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBB3x", 5, 4, 16, 4))
    data += chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")
    pytest.importorskip("cv2")
    assert_delivers(data, array[..., [0, 0, 0, 1]])
    monkeypatch.setattr(images, "_opencv", lambda: None)
    with pytest.raises(Unsupported, match="needs OpenCV"):
        decode_image(data)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_an_animation_gives_every_frame(kind):
    frames, output = pixels(3, 4, 5, 3), io.BytesIO()
    first, *rest = map(Image.fromarray, frames)
    first.save(output, kind, save_all=True, append_images=rest, lossless=True)
    assert np.array_equal(decode_image(output.getvalue())[..., :3], frames)
    assert describe_image("x", output.getvalue()).shape == decode_image(output.getvalue()).shape


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (picture(pixels(8, 8), "JPEG").replace(b"\xc0\0\x0b\x08", b"\xc1\0\x0b\x0c"), "12 bits"),
        (b"\0\0\0\x18ftypheic" + bytes(20), "HEIF"),
        (b"\0\0\0\x1cftypavif" + bytes(20), "AVIF"),
    ],
    ids=["12-bit JPEG", "HEIF", "AVIF"],
)
def test_a_variant_without_a_decoder_is_not_called_corrupt(data, name):
    with pytest.raises(Unsupported, match=name):
        decode_image(data)


def test_pillows_own_bound_is_a_limit(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(OverLimit, match="limit of 20 pixels"):
        decode_image(picture(pixels(8, 8), "JPEG"))


def test_a_tiff_with_alpha_as_opencv_writes_it_needs_no_further_codec():
    cv2, array = pytest.importorskip("cv2"), pixels(6, 7, 4)
    assert_delivers(cv2.imencode(".tif", array[..., [2, 1, 0, 3]])[1].tobytes(), array)

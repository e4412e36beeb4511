import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from feedrate.agent.errors import DataError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.decoders import images
from feedrate.datasets.decoders.images import decode_image, describe_image
from feedrate.datasets.decoders.png import decode_alike, decode_simple, png_header
from feedrate.datasets.faults import Damage, OverLimit, Unsupported
from feedrate.datasets.format import survey
from feedrate.datasets.reader import read
from tests.datasets.builders import ids, picture, pixels, rows, write


@pytest.fixture(params=["opencv", "pillow"])
def library(request, monkeypatch):
    if request.param == "opencv":
        pytest.importorskip("cv2")
    else:
        monkeypatch.setattr(images, "_opencv", lambda: None)
    return request.param


@pytest.mark.parametrize(
    "array",
    [pixels(4, 5), pixels(4, 5, 3), pixels(4, 5, 4), pixels(4, 5, dtype=np.uint16)],
    ids=["grey", "rgb", "rgba", "16-bit grey"],
)
def test_a_png_gives_its_exact_pixels_with_either_library(library, array):
    decoded, described = decode_image(picture(array)), describe_image("x", picture(array))
    assert np.array_equal(decoded, array)
    assert (described.type, described.shape) == (decoded.dtype.name, array.shape)


@pytest.mark.parametrize(
    ("mode", "kind", "shape"),
    [("P", "PNG", (4, 5, 3)), ("LA", "PNG", (4, 5, 4)), ("1", "PNG", (4, 5))]
    + [("RGB", kind, (4, 5, 3)) for kind in ("JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")]
    + [("CMYK", "JPEG", (4, 5, 3))],
)
def test_other_modes_and_formats_become_grey_rgb_or_rgba(mode, kind, shape):
    data = picture(Image.fromarray(pixels(4, 5, 3)).convert(mode), kind)
    assert decode_image(data).shape == describe_image("x", data).shape == shape
    assert decode_image(data).dtype == np.uint8


def test_16_bit_colour_is_exact_or_refused_but_never_cut_to_8_bits(library):
    array = pixels(4, 5, 3, dtype=np.uint16)
    data = pytest.importorskip("cv2").imencode(".png", array[..., ::-1])[1].tobytes()
    if library == "opencv":
        assert np.array_equal(decode_image(data), array)
    else:
        with pytest.raises(Unsupported, match="needs OpenCV"):
            decode_image(data)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_cut_off_picture_is_refused(library, kind):
    data = picture(pixels(64, 64, 3), kind)
    with pytest.raises(Damage, match="corrupt or cut off"):
        decode_image(data[: len(data) // 2])


def as_opencv_writes(array):
    cv2 = pytest.importorskip("cv2")
    swapped = array if array.ndim == 2 else array[..., [2, 1, 0, 3][: array.shape[2]]]
    return cv2.imencode(".png", swapped)[1].tobytes()


@given(st.integers(1, 9), st.integers(2, 900), st.sampled_from([(), (3,), (4,)]))
def test_the_short_cut_takes_what_opencv_writes_and_gives_the_exact_pixels(height, width, channels):
    array = pixels(height, width, *channels)
    data = as_opencv_writes(array)
    assert np.array_equal(decode_simple(data, png_header(data)), array)


@given(st.integers(1, 9), st.integers(2, 300), st.sampled_from([(), (3,), (4,)]))
def test_pictures_decoded_together_keep_their_exact_pixels(height, width, channels):
    arrays = [pixels(height, width, *channels, seed=seed) for seed in range(3)]
    assert np.array_equal(decode_alike([as_opencv_writes(array) for array in arrays]), arrays)


def test_pictures_are_not_decoded_together_if_one_is_missing_cut_or_another_size():
    data = as_opencv_writes(pixels(6, 5, 3))
    for odd in (None, b"", data[:-20], as_opencv_writes(pixels(5, 6, 3))):
        assert decode_alike([data, odd]) is None
        assert decode_alike([odd, data]) is None


def test_the_short_cut_declines_a_png_with_any_byte_changed_or_cut():
    data = as_opencv_writes(pixels(6, 5, 3))
    header = png_header(data)
    for at in range(8, len(data)):
        assert decode_simple(data[:at], header) is None
        assert decode_simple(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], header) is None


def test_a_png_that_changes_filter_after_its_first_lines_is_still_exact():
    array = pixels(20, 50)
    array[:10] = np.arange(50) * np.arange(1, 11)[:, None] * 23 % 256
    array[10:] = array[10]
    assert np.array_equal(decode_image(picture(array)), array)


def test_an_absurd_size_is_refused_before_any_decoding():
    data = picture(pixels(4, 5, 3))
    with pytest.raises(OverLimit, match="over the limit"):
        decode_image(data[:16] + (100_000).to_bytes(4, "big") * 2 + data[24:])


def test_a_folder_is_a_class_and_side_files_are_passed_over(tmp_path):
    write(tmp_path / "dog/deeper/1.png", picture(pixels(2, 3, 3)))
    write(tmp_path / "cat/named-wrongly.jpg", picture(pixels(4, 3, 3)))
    write(tmp_path / "loose", picture(pixels(2, 3, 3)))
    write(tmp_path / "labels.csv", b"a,b")
    assert rows(read(tmp_path, fields=["label", "path"])) == [
        {"label": 0, "path": "cat/named-wrongly.jpg"},
        {"label": 1, "path": "dog/deeper/1.png"},
        {"label": None, "path": "loose"},
    ]
    (batch,) = read(tmp_path, batch_size=3)
    assert [image.shape for image in batch["image"]] == [(4, 3, 3), (2, 3, 3), (2, 3, 3)]
    info = survey(open_dataset(tmp_path), verify=True)
    assert (info.records, info.files_passed_over, info.fields[0].shape) == (3, 1, (None, 3, 3))


def test_shuffling_files_mixes_the_classes_of_an_image_folder(tmp_path):
    for number in range(200):
        write(tmp_path / f"{number // 100}/{number}.png", picture(pixels(1, 1)))
    assert set(ids(read(tmp_path, shuffle_files=True), "label")[:20]) == {0, 1}


@pytest.mark.parametrize("data", [b"", b"<html>", picture(pixels(9, 9, 3))[:60]], ids=len)
def test_a_bad_picture_in_a_folder_is_named(tmp_path, data):
    write(tmp_path / "a.png", picture(pixels(2, 2)))
    write(tmp_path / "b.png", data)
    with pytest.raises(DataError, match=r"b.png is unreadable"):
        list(read(tmp_path))


def jpeg(image, **options):
    output = io.BytesIO()
    image.save(output, "JPEG", **options)
    return output.getvalue()


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (17, 33)])
def test_a_jpeg_has_pillows_pixels_alone_and_in_a_batch(
    tmp_path, mode, subsampling, progressive, size
):
    wanted = []
    for seed in range(3):
        image = Image.fromarray(pixels(*size, 3, seed=seed)).convert(mode)
        data = jpeg(image, subsampling=subsampling, progressive=progressive)
        write(tmp_path / f"{seed}.jpg", data)
        wanted.append(np.array(Image.open(io.BytesIO(data)).convert("L" if mode == "L" else "RGB")))
    (batch,) = read(tmp_path, batch_size=3)
    assert batch["image"].shape == np.shape(wanted)
    assert np.array_equal(batch["image"], wanted)
    assert np.array_equal([row["image"] for row in read(tmp_path)], wanted)


def test_one_odd_or_cut_off_jpeg_in_a_batch_is_noticed(tmp_path):
    whole = jpeg(Image.fromarray(pixels(40, 40, 3)))
    write(tmp_path / "0.jpg", whole)
    write(tmp_path / "1.jpg", jpeg(Image.fromarray(pixels(20, 40, 3))))
    (batch,) = read(tmp_path, batch_size=2)
    assert [image.shape for image in batch["image"]] == [(40, 40, 3), (20, 40, 3)]
    write(tmp_path / "1.jpg", whole[:-200])
    with pytest.raises(DataError, match=r"1\.jpg is unreadable.*cut off"):
        list(read(tmp_path, batch_size=2))

"""Counting, sizing and finishing the items that plain pipelines yield."""

import collections
import dataclasses
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from feedrate.agent.items.counts import Batching, as_function
from feedrate.agent.items.meter import meter_for
from feedrate.agent.items.sizes import UnknownSizeError, rough_size_bytes, size_bytes

Pair = collections.namedtuple("Pair", "x y")


@dataclasses.dataclass
class Batch:
    x: np.ndarray
    names: list


def counted(first, later=None, option=None, sizes=None):
    meter = meter_for(first, option, None if sizes is None else Batching(sizes))
    item = first if later is None else later
    return meter.rule, as_function(meter.count)(item)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ({"x": np.zeros((5, 3)), "y": np.zeros(5)}, ("first-dimension", 5)),
        (Pair(np.zeros((4, 3)), [np.zeros(4)]), ("first-dimension", 4)),
        (Batch(np.zeros((6, 2)), ["a"] * 6), ("first-dimension", 6)),
        ((np.zeros((5, 3)), np.zeros(7)), ("one-per-item", 1)),
        ((np.zeros((28, 28)), np.int64(3)), ("one-per-item", 1)),
        ((np.zeros((3, 28, 28)), 7), ("one-per-item", 1)),
        ({"image": np.zeros((3, 28, 28)), "caption": "a cat"}, ("one-per-item", 1)),
        ((7, np.zeros((5, 3))), ("first-dimension", 5)),
        ({"x": np.zeros((5, 3)), "y": np.zeros(5), "tokens": 15}, ("first-dimension", 5)),
        ("a line", ("one-per-item", 1)),
    ],
)
def test_records_come_from_the_first_dimension_that_arrays_share(item, expected):
    assert counted(item) == expected


def test_the_option_comes_before_every_other_rule():
    assert counted(np.zeros((5, 3)), option=2, sizes=(5,)) == ("option", 2)


@pytest.mark.parametrize(
    ("first", "later", "sizes", "records"),
    [
        (np.zeros((224, 224)), None, (), 1),
        ((np.zeros(99), np.zeros(8)), (np.zeros(40), np.zeros(3)), (8,), 3),
        (np.zeros((50, 8)), np.zeros((50, 3)), (8,), 3),
        (["text"] * 8, ["text"] * 3, (8,), 3),
        (np.zeros((5, 2)), None, (8,), 5),
        (np.zeros((4, 8, 2)), np.zeros((3, 8, 2)), (4, 8), 24),
        (np.zeros(100), None, (8,), 8),
    ],
)
def test_declared_batching_counts_a_short_batch_by_its_true_size(first, later, sizes, records):
    assert counted(first, later, sizes=sizes) == ("declared-batching", records)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (["text"] * 8, ("declared-batching", 8)),
        (np.zeros((16, 3)), ("first-dimension", 16)),
        ((np.zeros((3, 8, 8)), np.int64(1)), ("one-per-item", 1)),
    ],
)
def test_a_wrapped_loaders_batch_size_is_believed_only_if_the_item_bears_it_out(item, expected):
    meter = meter_for(item, None, Batching((8,), is_wrapped=True))
    assert (meter.rule, as_function(meter.count)(item)) == expected


def test_a_rough_size_samples_long_lists_and_makes_no_mapping_decode():
    class Decoding(collections.UserDict):
        def __getitem__(self, key):
            raise AssertionError("decoded")

    assert rough_size_bytes([np.zeros(2)] * 1000) == size_bytes([np.zeros(2)] * 1000) == 16_000
    assert rough_size_bytes(Decoding(image=b"abc")) == 3
    assert rough_size_bytes(object()) is None


def test_sizes_are_those_of_the_values_and_not_of_their_pointers():
    strings = np.array([b"abc", b"de"], dtype=object)
    item = {"x": np.zeros((2, 3), np.float32), "s": strings, "t": "é", "n": [1, None]}
    assert size_bytes(item) == 24 + 5 + 2 + 8
    assert size_bytes(Image.new("RGB", (4, 5))) == 60


def test_an_object_of_unknown_size_is_not_taken_for_empty():
    with pytest.raises(UnknownSizeError, match="object"):
        size_bytes([np.zeros(3), object()])


def test_an_image_that_was_only_opened_is_decoded():
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "PNG")
    item = {"image": Image.open(file)}
    assert item["image"].tile
    meter_for(item, None, None).finish(item)
    assert not item["image"].tile


def test_a_future_is_waited_for_and_counted_by_its_result():
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(np.zeros, (7, 2))
        meter = meter_for(future, None, None)
        assert meter.count(meter.finish(future)) == 7


def test_only_a_view_of_a_mapped_file_has_its_pages_touched(tmp_path):
    np.save(tmp_path / "big.npy", np.zeros((64, 4096), np.uint8))
    mapped = np.load(tmp_path / "big.npy", mmap_mode="r")
    assert meter_for(np.asarray(mapped[:8]), None, None).finish is not None
    assert meter_for(np.array(mapped[:8]), None, None).finish is None


def test_a_generator_inside_an_item_is_named_as_lazy():
    assert meter_for({"rows": (row for row in range(3))}, None, None).lazy_type == "generator"
    assert meter_for({"rows": [0, 1, 2]}, None, None).lazy_type is None

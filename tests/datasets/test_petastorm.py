import copyreg
import io
import os
import pickle
import sys
import types
from collections import OrderedDict, namedtuple
from decimal import Decimal
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedrate.agent.errors import DataError, UnsupportedError
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.decoders.arrays import decode_npy, decode_npz
from feedrate.datasets.faults import MAX_SCHEMA_BYTES, Fault, OverLimit
from feedrate.datasets.formats.parquet.unischema import SCHEMA_KEY, Declared, read_schema
from feedrate.datasets.reader import read
from tests.datasets.builders import npy, picture, pixels, plain, write_parquet

PARTS = ("name", "numpy_dtype", "shape", "codec", "nullable")


def pickled(fields, protocol=2, package="petastorm", style="own"):
    """A real pickle of stand-ins for Petastorm's classes. A field is (dtype, shape, codec)."""
    modules = {}

    def declare(module, name, thing):
        thing.__module__, thing.__qualname__ = module, name
        for end in range(module.count(".") + 1):
            prefix = ".".join(module.split(".")[: end + 1])
            modules.setdefault(prefix, types.ModuleType(prefix))
        setattr(modules[module], name, thing)
        return thing

    field_class = declare(f"{package}.unischema", "UnischemaField", namedtuple("F", PARTS))
    restore = declare("pyspark.serializers", "_restore", lambda *arguments: None)
    reducers = {
        "spark": lambda f: (restore, ("UnischemaField", PARTS, tuple(f))),
        "reconstructor": lambda f: (copyreg._reconstructor, (field_class, tuple, tuple(f))),
    }
    if style in reducers:
        field_class.__reduce__ = reducers[style]
    codecs = {
        name: declare(f"{package}.codecs", name, type(name, (), {}))()
        for name in {codec for _, _, codec in fields.values() if codec}
    }
    schema = declare(f"{package}.unischema", "Unischema", type("Unischema", (), {}))()
    schema._fields = OrderedDict(
        (name, field_class(name, dtype, shape, codecs.get(codec), True))
        for name, (dtype, shape, codec) in fields.items()
    )
    with mock.patch.dict(sys.modules, modules):
        return pickle.dumps(schema, protocol)


def store(folder, schema, files):
    for name, columns in files.items():
        write_parquet(folder / name, columns)
    metadata = {SCHEMA_KEY: schema if isinstance(schema, bytes) else pickled(schema)}
    pq.write_metadata(pa.schema([("x", pa.int8())], metadata), folder / "_common_metadata")
    return folder


TWO_FIELDS = {"id": (np.uint8, (), "ScalarCodec"), "m": (np.float32, (None, 3), "NdarrayCodec")}
TWO_DECLARED = [
    Declared("id", "uint8", (), "scalar", None, True),
    Declared("m", "float32", (None, 3), "npy", None, True),
]


@pytest.mark.parametrize("style", ["own", "spark", "reconstructor"])
@pytest.mark.parametrize("protocol", range(6))
def test_a_schema_is_read_in_every_protocol_and_style(protocol, style):
    assert read_schema(pickled(TWO_FIELDS, protocol, style=style)) == TWO_DECLARED


@pytest.mark.parametrize(
    "package",
    ["dataset_toolkit", "av.ml.dataset_toolkit", "av.experimental.deepdrive.dataset_toolkit"],
)
def test_the_old_package_names_are_known(package):
    assert read_schema(pickled(TWO_FIELDS, package=package)) == TWO_DECLARED


@pytest.mark.parametrize(
    ("old", "type_name"),
    [("unicode_", "string"), ("str_", "string"), ("string_", "bytes"), ("bytes_", "bytes")]
    + [(name, "bool") for name in ("bool_", "bool")],
)
def test_numpy_1_and_2_names_mean_the_same(old, type_name):
    data = pickled({"x": (np.int16, (), None)}, protocol=0).replace(b"int16", old.encode())
    assert read_schema(data)[0].type == type_name


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_in_the_pickle_is_executed(tmp_path):
    folder = store(tmp_path / "d", pickle.dumps(Trap(tmp_path / "ran")), {"a": {"id": [1]}})
    with pytest.raises(DataError, match=r"schema in .*_common_metadata is unreadable"):
        open_dataset(folder)
    assert not (tmp_path / "ran").exists()


def test_an_array_of_objects_is_refused_without_being_unpickled(tmp_path):
    cell = npy(np.array([Trap(tmp_path / "ran")], object))
    folder = store(tmp_path / "d", {"m": (np.object_, (1,), "NdarrayCodec")}, {"a": {"m": [cell]}})
    with pytest.raises(DataError, match="would have to be unpickled"):
        list(read(folder))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "data",
    [b"N" + b"\x85" * 100_000 + b".", b"(" * 100_000, b"N" * (MAX_SCHEMA_BYTES + 1)],
    ids=len,
)
def test_a_schema_that_is_too_deep_or_too_large_is_refused(data):
    with pytest.raises(OverLimit, match="the limit of"):
        read_schema(data)


CHANGES = st.lists(st.tuples(st.integers(0, 10_000), st.binary(max_size=2)), min_size=1, max_size=3)
VALID = [pickled(TWO_FIELDS, p, style=s) for p in (0, 2, 5) for s in ("own", "spark")]


def changed(data, changes):
    data = bytearray(data)
    for position, replacement in changes:
        data[position % len(data) : position % len(data) + 1] = replacement
    return bytes(data)


@settings(max_examples=500)
@given(st.sampled_from(VALID), CHANGES)
def test_a_damaged_schema_is_refused_or_still_well_formed(data, changes):
    try:
        fields = read_schema(changed(data, changes))
    except Fault:
        return
    assert all(isinstance(field.name, str) and isinstance(field.codec, str) for field in fields)
    assert all(size is None or isinstance(size, int) for f in fields for size in f.shape)


def npz(array):
    output = io.BytesIO()
    np.savez_compressed(output, arr=array)
    return output.getvalue()


@settings(max_examples=300)
@given(st.sampled_from([(npy, decode_npy), (npz, decode_npz)]), CHANGES)
def test_a_damaged_array_is_refused_or_is_an_array_of_the_stored_size(codec, changes):
    encode, decode = codec
    try:
        array = decode(changed(encode(np.arange(6).reshape(2, 3)), changes))
    except Fault:
        return
    assert array.nbytes == 48


def test_a_scalar_is_cast_to_the_declared_type(tmp_path):
    schema = {
        "small": (np.uint8, (), "ScalarCodec"),
        "bare": (np.dtype("f4"), (), None),
        "price": (Decimal, (), "ScalarCodec"),
        "text": (np.str_, (), "ScalarCodec"),
    }
    columns = {"small": [200, None], "bare": [0.5, None], "price": ["1.10", None]}
    first, second = read(store(tmp_path, schema, {"a": {**columns, "text": ["é", None]}}))
    assert first == {"small": 200, "bare": 0.5, "price": Decimal("1.10"), "text": "é"}
    assert list(map(type, first.values())) == [np.uint8, np.float32, Decimal, np.str_]
    assert set(second.values()) == {None}


@pytest.mark.parametrize(
    ("codec", "encode"), [("NdarrayCodec", npy), ("CompressedNdarrayCodec", npz)]
)
def test_arrays_keep_their_own_dtype_shape_and_order_and_a_null_skips_the_codec(
    tmp_path, codec, encode
):
    arrays = [np.asfortranarray(pixels(2, 3)), np.array([["a", "bc"]]), np.zeros((0, 2), ">f8")]
    cells = [*map(encode, arrays), None]
    folder = store(tmp_path, {"m": (np.uint8, (None, None), codec)}, {"a": {"m": cells}})
    *found, missing = (row["m"] for row in read(folder))
    assert missing is None
    assert [(a.dtype, a.shape, a.tolist()) for a in found] == [
        (a.dtype, a.shape, a.tolist()) for a in arrays
    ]


def test_pictures_are_in_true_rgb(tmp_path):
    red = np.full((8, 8, 3), (255, 0, 0), np.uint8)
    schema = {"image": (np.uint8, (8, 8, 3), "CompressedImageCodec")}
    folder = store(tmp_path, schema, {"a": {"image": [picture(red), picture(red, "JPEG")]}})
    (batch,) = read(folder, batch_size=2)
    assert np.abs(batch["image"].astype(int) - red).max() <= 2


def test_an_unknown_codec_gives_raw_bytes_and_a_warning(tmp_path):
    folder = store(tmp_path, {"x": (np.uint8, (2,), "HomeMadeCodec")}, {"a": {"x": [b"raw"]}})
    with pytest.warns(UserWarning, match="unknown codec"):
        assert list(read(folder)) == [{"x": b"raw"}]
    assert "unknown codec petastorm.codecs.HomeMadeCodec" in open_dataset(folder).info().warnings[0]


def test_partition_values_are_unescaped_and_cast_by_the_schema(tmp_path):
    schema = {"code": (np.str_, (), None), "n": (np.int16, (), None), "on": (np.bool_, (), None)}
    files = {
        "code=007/n=007/on=false/a": {"id": [0]},
        "code=1%3A2/n=__HIVE_DEFAULT_PARTITION__/on=true/a": {"id": [1]},
    }
    folder = store(tmp_path, {**schema, "id": (np.int64, (), None)}, files)
    first, second = read(folder)
    assert plain(first) == {"code": "007", "n": 7, "on": False, "id": 0}
    assert plain(second) == {"code": "1:2", "n": None, "on": True, "id": 1}
    assert type(first["n"]) is np.int16
    assert list(read(folder / "code=007" / "n=007")) == [first]


def test_a_field_or_a_column_that_the_other_side_lacks_is_warned_of(tmp_path):
    folder = store(tmp_path, TWO_FIELDS, {"a": {"id": [1], "extra": [2]}})
    with pytest.warns(UserWarning, match="'extra'|'m'"):
        assert list(read(folder)) == [{"id": 1, "m": None}]
    extra, absent = open_dataset(folder).info().warnings
    assert "'extra' is not in the Petastorm schema" in extra
    assert "No file has the field 'm'" in absent


@pytest.mark.parametrize(
    ("declared", "stored"),
    [
        (np.uint8, pa.array([1, 300], pa.int16())),
        (np.uint32, pa.array([None, -1], pa.int64())),
        (np.int32, pa.array([1.5])),
        (np.float16, pa.array([1e6], pa.float32())),
        (np.uint64, pa.array([Decimal(2**64)])),
        (np.int64, pa.array([Decimal("1.5")])),
    ],
    ids=str,
)
def test_a_value_that_the_declared_type_would_change_is_refused(tmp_path, declared, stored):
    store(tmp_path, {"x": (declared, (), "ScalarCodec")}, {"a": {"x": stored}})
    with pytest.raises(UnsupportedError, match=f"does not fit the {declared.__name__}"):
        list(read(tmp_path))


def test_the_largest_values_of_a_declared_type_are_kept(tmp_path):
    fields = {"big": np.uint64, "byte": np.uint8, "time": np.datetime64}
    end = np.datetime64("9999-12-31", "us")
    columns = {"big": [Decimal(2**64 - 1)], "byte": pa.array([255], pa.int16()), "time": [end]}
    store(tmp_path, {name: (kind, (), "ScalarCodec") for name, kind in fields.items()}, {})
    write_parquet(tmp_path / "a", columns, use_deprecated_int96_timestamps=True)
    assert list(read(tmp_path)) == [{"big": 2**64 - 1, "byte": 255, "time": end}]

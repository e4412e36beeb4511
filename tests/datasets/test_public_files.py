import hashlib
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest

from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.format import survey
from feedrate.datasets.reader import read
from tests.datasets.builders import plain, rows, unbatched


def of(expected, *folders):
    chosen = {name: facts for name, facts in expected.items() if name.startswith(folders)}
    assert chosen
    return chosen.items()


def test_every_dataset_has_the_expected_count_and_fields(shared_data, expected):
    for name, facts in of(expected, "tfrecord", "parquet", "petastorm", "webdataset"):
        info = survey(open_dataset(shared_data / name), verify=True)
        assert (info.format, info.records) == (name.split("/")[0], facts["records"]), name
        assert [field.name for field in info.fields] == (facts["fields"] or ["record"]), name
        assert info.row_groups == facts.get("row_groups", info.row_groups), name
        assert sum(field.share for field in info.fields) == pytest.approx(1), name
        batches = read(shared_data / name, batch_size=64, shuffle_buffer=100)
        assert sum(len(batch[info.fields[0].name]) for batch in batches) == info.records, name


def test_tfrecord_compression_message_and_features_are_found_from_content(shared_data, expected):
    types = {"float_list": "float32", "int64_list": "int64", "bytes_list": "bytes"}
    for name, facts in of(expected, "tfrecord"):
        info = survey(open_dataset(shared_data / name))
        assert info.compression == [facts["compression"].lower()], name
        assert info.message == facts["message"].split(":")[0], name
        raw = read(shared_data / name, decode=False)
        assert sum(len(row["record"]) for row in raw) == facts["payload_bytes"], name
        fields = {field.name: field for field in info.fields}
        for key, feature in facts.get("features", {}).items():
            assert fields[key].type == types.get(feature["kinds"][0], "unset"), (name, key)
            gaps = "unset" in feature["kinds"] or feature["present_in"] < facts["records"]
            assert fields[key].optional == gaps, (name, key)


def test_petastorm_values_have_the_digests_of_petastorms_own(shared_data, expected):
    for name, facts in of(expected, "petastorm"):
        records = sorted(read(shared_data / name), key=lambda row: row["id"])
        for field, digest in facts["digests"].items():
            hashed = hashlib.sha256()
            for value in (record[field] for record in records):
                if value is None or isinstance(value, Decimal):
                    hashed.update(str(value).encode())
                else:
                    array = np.asarray(value)
                    hashed.update(f"{array.dtype.str}{array.shape}".encode() + array.tobytes())
            assert hashed.hexdigest()[:16] == digest, (name, field)


def test_parquet_values_are_those_that_pyarrow_reads(shared_data, expected):
    for name, _ in of(expected, "parquet"):
        table = pq.read_table(shared_data / name)
        if "timestamp_col" in table.column_names:
            index = table.column_names.index("timestamp_col")
            table = table.set_column(index, "timestamp_col", table[index].cast("int64"))
        assert rows(read(shared_data / name)) == table.to_pylist(), name
        assert unbatched(read(shared_data / name, batch_size=2))[-2:] == table[-2:].to_pylist()


def test_tfrecord_values_are_those_that_tensorflow_parses(shared_data, expected):
    tf = pytest.importorskip("tensorflow")
    dtypes = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}

    def spec(features):
        kinds = {key: facts["kinds"][0] for key, facts in features.items()}
        return {k: tf.io.RaggedFeature(dtypes.get(kind, tf.float32)) for k, kind in kinds.items()}

    def nested(tensor):
        """`to_list` would take seconds."""
        if not isinstance(tensor, tf.RaggedTensor):
            return tensor.numpy().tolist()
        values, bounds = nested(tensor.values), tensor.row_splits.numpy().tolist()
        return [values[start:stop] for start, stop in pairwise(bounds)]

    def as_list(value):
        return value if isinstance(value, list) else [] if value is None else [value]

    for name, facts in of(expected, "tfrecord"):
        if not facts["fields"]:
            continue
        compression = facts["compression"].replace("none", "")
        files = tf.data.TFRecordDataset(str(shared_data / name), compression)
        context, lists, _ = tf.io.parse_sequence_example(
            next(iter(files.batch(facts["records"]))),
            spec(facts["features"]),
            spec(facts.get("feature_lists", {})),
        )
        (ours,) = map(plain, read(shared_data / name, batch_size=facts["records"]))
        for key, theirs in context.items():
            assert list(map(as_list, ours[key])) == nested(theirs), (name, key)
        for key, theirs in lists.items():
            assert [list(map(as_list, steps)) for steps in ours[key]] == nested(theirs), name

"""Other readers, each making the batches of NumPy arrays that the native reader makes.

Every function's last arguments are its settings, which `run.py` tunes.
"""

from itertools import groupby, islice
from pathlib import Path

import numpy as np


def paths(folder):
    return sorted(map(str, Path(folder).iterdir()))


def sliced(columns, batch_size):
    """Slicing many rows converted at once is twice as fast as small reads."""
    for start in range(0, len(next(iter(columns.values()))), batch_size):
        yield {name: column[start : start + batch_size] for name, column in columns.items()}


def pyarrow_dataset(folder, fields, batch_size, read_rows, categories, checksums):
    """With `categories`, each distinct text is converted once."""
    import pyarrow as pa
    import pyarrow.dataset as ds

    def converted(column):
        if isinstance(column, pa.DictionaryArray):
            return converted(column.dictionary).take(column.indices.to_numpy())
        return column.to_numpy(zero_copy_only=False)

    file_format = ds.ParquetFileFormat(
        dictionary_columns=["category"] if categories else [], page_checksum_verification=checksums
    )
    dataset = ds.dataset(paths(folder), format=file_format)
    for fragment in dataset.get_fragments():
        fragment.ensure_complete_metadata()

    def epoch():
        for batch in dataset.to_batches(columns=fields, batch_size=read_rows):
            arrays = map(converted, batch.columns)
            yield from sliced(dict(zip(fields, arrays, strict=True)), batch_size)

    return Epochs(epoch)


def polars_streaming(folder, fields, batch_size, read_rows, categories):
    import polars

    def converted(column):
        if column.dtype == polars.Categorical:
            texts = column.dtype.categories.to_series().to_numpy()
            return texts.take(column.to_physical().to_numpy())
        return column.to_numpy()

    query = polars.scan_parquet(paths(folder)).select(fields)
    if categories:
        query = query.cast({"category": polars.Categorical})

    def epoch():
        for frame in query.collect_batches(chunk_size=read_rows, engine="streaming"):
            yield from sliced({column.name: converted(column) for column in frame}, batch_size)

    return Epochs(epoch)


def tf_data(folder, compression, batch_size, files_at_once):
    """Batching and parsing inside the interleave keeps single records off its queues."""
    import tensorflow as tf

    features = {
        "label": tf.io.FixedLenFeature([], tf.float32),
        "ids": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
        "values": tf.io.RaggedFeature(tf.float32, row_splits_dtype=tf.int64),
    }

    def parse(records):
        batch = tf.io.parse_example(records, features)
        return batch | {n: (batch[n].values, batch[n].row_splits) for n in ("ids", "values")}

    def of_file(path):
        records = tf.data.TFRecordDataset(path, compression, buffer_size=1 << 20)
        return records.batch(batch_size).map(parse)

    dataset = (
        tf.data.Dataset.from_tensor_slices(paths(folder))
        .interleave(of_file, files_at_once, num_parallel_calls=files_at_once, deterministic=False)
        .prefetch(2)
    )
    return Epochs(dataset.as_numpy_iterator)


class Epochs:
    """Lets a pipeline be built once, outside the time."""

    def __init__(self, start):
        self.start = start

    def __iter__(self):
        return iter(self.start())


def spdl_simplejpeg(folder, batch_size, threads, whole_batches):
    """With `whole_batches`, a thread decodes a batch into one array, and not one picture."""
    import simplejpeg
    from spdl.io import iter_tarfile
    from spdl.pipeline import PipelineBuilder

    def records():
        for path in paths(folder):
            members = iter_tarfile(Path(path).read_bytes())
            for _, named in groupby(members, lambda member: member[0].partition(".")[0]):
                yield {name.partition(".")[2]: data for name, data in named}

    def decode(record):
        return simplejpeg.decode_jpeg(record["jpg"]), int(bytes(record["cls"]))

    def collate(pairs):
        pictures, labels = zip(*pairs, strict=True)
        return {"jpg": np.stack(pictures), "cls": np.array(labels)}

    def groups():
        source = records()
        return iter(lambda: list(islice(source, batch_size)), [])

    def decode_batch(group):
        height, width, _, _ = simplejpeg.decode_jpeg_header(group[0]["jpg"])
        pictures = np.empty((len(group), height, width, 3), np.uint8)
        for record, picture in zip(group, pictures, strict=True):
            simplejpeg.decode_jpeg(record["jpg"], buffer=picture)
        return {"jpg": pictures, "cls": np.array([int(bytes(r["cls"])) for r in group])}

    builder = PipelineBuilder()
    if whole_batches:
        builder.add_source(groups()).pipe(decode_batch, concurrency=threads)
    else:
        builder.add_source(records()).pipe(decode, concurrency=threads)
        builder.aggregate(batch_size).pipe(collate)
    pipeline = builder.add_sink(2).build(num_threads=threads)
    with pipeline.auto_stop():
        yield from pipeline.get_iterator(timeout=60)


def tfrecord_package(folder, batch_size):
    from tfrecord.reader import tfrecord_loader

    records = (record for path in paths(folder) for record in tfrecord_loader(path, None))
    while group := list(islice(records, batch_size)):
        batch = {"label": np.concatenate([record["label"] for record in group])}
        for name in ("ids", "values"):
            lists = [record[name] for record in group]
            batch[name] = (np.concatenate(lists), np.cumsum([0, *map(len, lists)]))
        yield batch

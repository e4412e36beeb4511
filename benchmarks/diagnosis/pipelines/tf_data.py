"""tf.data pipelines."""

import time

import numpy as np
import samples
import tensorflow as tf
import textprep

AUTOTUNE = tf.data.AUTOTUNE
CLICK = {
    "label": tf.io.FixedLenFeature([], tf.float32),
    "ids": tf.io.VarLenFeature(tf.int64),
    "values": tf.io.VarLenFeature(tf.float32),
}


def click_records():
    files = sorted(map(str, samples.clicks().iterdir()))
    return tf.data.TFRecordDataset(files, compression_type="ZLIB")


def clicks():
    dataset = click_records().map(lambda record: tf.io.parse_single_example(record, CLICK))
    return dataset.batch(100).prefetch(AUTOTUNE)


def clicks_fixed():
    dataset = click_records().batch(100).map(lambda records: tf.io.parse_example(records, CLICK))
    return dataset.prefetch(AUTOTUNE)


def files_and_labels(folder):
    paths, labels = zip(*samples.labelled(folder), strict=True)
    return tf.data.Dataset.from_tensor_slices((list(paths), list(labels)))


def load_and_distort(path, label):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
    image = tf.image.random_crop(image, (144, 144, 3))
    image = tf.image.resize(image, (96, 96), method="bicubic") / 255
    image = tf.image.random_hue(image, 0.1)
    image = tf.image.random_saturation(image, 0.8, 1.2)
    return tf.image.random_flip_left_right(image), label


def distorted():
    dataset = files_and_labels(samples.photos()).repeat(2)
    dataset = dataset.map(load_and_distort)
    return dataset.batch(16).prefetch(2)


def distorted_fixed():
    dataset = files_and_labels(samples.photos()).repeat(2)
    return dataset.map(load_and_distort, num_parallel_calls=AUTOTUNE).batch(16).prefetch(2)


def load_scan(path, label):
    image = tf.io.decode_jpeg(tf.io.read_file(path), channels=1)
    return tf.image.resize(image, (64, 64), method="area"), label


def flip(image, label):
    return tf.image.random_flip_left_right(image), label


def scans():
    return (
        files_and_labels(samples.scans())
        .map(load_scan, num_parallel_calls=AUTOTUNE)
        .map(flip, num_parallel_calls=AUTOTUNE)
        .batch(16)
        .prefetch(AUTOTUNE)
    )


def scans_fixed():
    dataset = files_and_labels(samples.scans()).map(load_scan, num_parallel_calls=AUTOTUNE).cache()
    return dataset.map(flip, num_parallel_calls=AUTOTUNE).batch(16).prefetch(AUTOTUNE)


def load_patch(path, label):
    contents = tf.io.read_file(path)
    corner = tf.random.uniform([2], 0, 640 - 256, tf.int32)
    return tf.io.decode_and_crop_jpeg(contents, tf.concat([corner, [256, 256]], 0), 3), label


def patches():
    dataset = files_and_labels(samples.scans()).repeat(2).map(load_patch, AUTOTUNE)
    dataset = dataset.shuffle(10_000)
    return dataset.batch(16).prefetch(2)


def patches_fixed():
    dataset = files_and_labels(samples.scans()).repeat(2).shuffle(10_000)
    return dataset.map(load_patch, AUTOTUNE).batch(16).prefetch(2)


def query_feature_store(key):
    time.sleep(0.005)
    return np.random.default_rng(key).random(64, np.float32)


def with_features(key):
    return tf.ensure_shape(tf.numpy_function(query_feature_store, [key], tf.float32), [64]), key


def features():
    return tf.data.Dataset.range(320).map(with_features).batch(16).prefetch(AUTOTUNE)


def features_fixed():
    keys = tf.data.Dataset.range(320)
    dataset = keys.map(with_features, num_parallel_calls=16, use_unbounded_threadpool=True)
    return dataset.batch(16).prefetch(AUTOTUNE)


def series():
    return np.random.default_rng(0).random((6400, 8), np.float32)


def readings():
    values = series()

    def rows():
        yield from values

    signature = tf.TensorSpec([8], tf.float32)
    return tf.data.Dataset.from_generator(rows, output_signature=signature).batch(128).prefetch(2)


def readings_fixed():
    return tf.data.Dataset.from_tensor_slices(series()).batch(128).prefetch(2)


def articles():
    texts = [row["text"] for row in samples.review_rows()]
    return tf.data.Dataset.from_tensor_slices([" ".join(texts[at : at + 8]) for at in range(512)])


def subwords():
    def tokenize(text):
        return tf.numpy_function(lambda raw: textprep.encode(raw.decode(), 2048), [text], tf.int32)

    return articles().map(tokenize, num_parallel_calls=4).batch(16).prefetch(AUTOTUNE)


def subwords_fixed():
    def tokenize(text):
        marked = tf.strings.join(["<", tf.strings.regex_replace(text, " ", "><"), ">"])
        codes = tf.cast(tf.io.decode_raw(marked, tf.uint8), tf.int32)
        first, second, third = codes[:-2], codes[1:-1], codes[2:]
        within_word = (first != ord(">")) & (second != ord(">"))
        ids = ((first * 961 + second * 31 + third) % textprep.BUCKETS)[within_word][:2048]
        return tf.pad(ids, [[0, 2048 - tf.size(ids)]])

    return articles().map(tokenize, num_parallel_calls=4).batch(16).prefetch(AUTOTUNE)


def look_up_bids(batch):
    def request(labels):
        time.sleep(0.03)
        return labels * 2

    return {**batch, "bid": tf.numpy_function(request, [batch["label"]], tf.float32)}


def bids():
    dataset = click_records().map(lambda example: tf.io.parse_single_example(example, CLICK))
    return dataset.batch(200).map(look_up_bids).prefetch(1)


def bids_fixed():
    dataset = click_records().batch(200).map(lambda batch: tf.io.parse_example(batch, CLICK))
    return dataset.map(look_up_bids, 8, use_unbounded_threadpool=True).prefetch(1)


def flowers():
    dataset = files_and_labels(samples.photos()).shuffle(512).repeat(4)
    return dataset.map(load_and_distort, AUTOTUNE).batch(8).prefetch(AUTOTUNE)

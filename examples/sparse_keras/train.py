"""Train a click model on the TFRecords of `feedrate generate sparse-tfrecord`."""

import argparse
import json
import time

import keras
import tensorflow as tf

import feedrate

BUCKETS = 4096
FEATURES = {
    "label": tf.io.FixedLenFeature([], tf.float32),
    "ids": tf.io.VarLenFeature(tf.int64),
    "values": tf.io.VarLenFeature(tf.float32),
}


def parse(record):
    return tf.io.parse_single_example(record, FEATURES)


def to_inputs(batch):
    ids, values = (tf.sparse.to_dense(batch[name]) for name in ("ids", "values"))
    return (ids % BUCKETS, values), batch["label"]


def make_dataset(folder):
    records = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{folder}/*.zlib"), "ZLIB")
    records = records.map(parse)
    return records.batch(256).map(to_inputs)


def make_model():
    ids, values = keras.Input([None], dtype="int64"), keras.Input([None])
    summed = keras.layers.Dot(1)([keras.layers.Embedding(BUCKETS, 8)(ids), values])
    click = keras.layers.Dense(1, "sigmoid")(keras.layers.Dense(32, "relu")(summed))
    model = keras.Model((ids, values), click)
    model.compile("adam", "binary_crossentropy", jit_compile=False)
    return model


class Progress(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        self.began = time.perf_counter()

    def on_epoch_end(self, epoch, logs=None):
        print(
            f"epoch {epoch + 1}: loss {logs['loss']:.3f}, {time.perf_counter() - self.began:.3f} s"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--settings", type=json.loads, help="a finding's, to try without an edit")
    options = parser.parse_args()

    dataset = make_dataset(options.folder)
    if options.settings:
        dataset = feedrate.configure(dataset, options.settings)
    model = make_model()
    model.fit(dataset, epochs=options.epochs, shuffle=False, callbacks=[Progress()], verbose=0)


if __name__ == "__main__":
    main()

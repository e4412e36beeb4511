"""Keras's `fit` with `steps_per_execution`, under which a graph fetches tf.data's batches."""

import os

import keras
import numpy as np
import stopwatch
import tensorflow as tf

BATCH, RECORDS = 12, 200_000


def example(index):
    index = tf.ensure_shape(tf.numpy_function(stopwatch.read, [index], tf.int64), [])
    return tf.cast([index / RECORDS], tf.float32), tf.cast(index % 2, tf.float32)


class Model(keras.Sequential):
    def train_step(self, batch):
        tf.numpy_function(self.wait_for_the_device, [batch[1]], tf.bool)
        return super().train_step(batch)

    def wait_for_the_device(self, labels):
        try:
            stopwatch.step(len(labels))
        except SystemExit:  # which the graph would turn into an error
            os._exit(0)
        return np.True_


if __name__ == "__main__":
    model = Model([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", steps_per_execution=4, jit_compile=False)
    records = tf.data.Dataset.range(RECORDS).map(example)
    model.fit(records.batch(BATCH), shuffle=False, verbose=0)

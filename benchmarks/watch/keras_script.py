"""A Keras `fit` that times itself: a batch's time, less that of the model's own step."""

import argparse
import time

import keras
import numpy as np
import tensorflow as tf
from timing import OwnClock, load


def read(index):
    time.sleep(0.005)  # the slow line
    return np.full(16, load(index, 0.1), np.float32)


def make_dataset(length):
    def example(index):
        inputs = tf.ensure_shape(tf.numpy_function(read, [index], tf.float32), [16])
        return inputs, tf.cast(index % 2, tf.float32)

    dataset = tf.data.Dataset.range(length)
    dataset = dataset.map(example)
    return dataset.batch(8)


class Model(keras.Sequential):
    """Its step takes a known while, and notes when it began."""

    began = 0.0

    def train_step(self, data):
        def accelerate():
            Model.began = time.perf_counter()
            time.sleep(0.03)
            return True

        with tf.control_dependencies([tf.numpy_function(accelerate, [], tf.bool)]):
            return super().train_step(data)


class Timer(keras.callbacks.Callback):
    def __init__(self):
        self.clock, self.asked, self.began = OwnClock(), 0.0, 0.0

    def on_train_batch_begin(self, batch, logs=None):
        self.asked, self.began = time.perf_counter(), Model.began

    def on_train_batch_end(self, batch, logs=None):
        if batch:
            self.clock.steps.append(self.asked - self.began)
            self.clock.waits.append(Model.began - self.asked)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--steps", type=int, default=50, help="in an epoch")
    options = parser.parse_args()
    model = Model([keras.Input([16]), keras.layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=False)
    train = make_dataset(8 * options.steps)
    validation = make_dataset(8 * 6)
    timer = Timer()
    model.fit(
        train,
        validation_data=validation,
        epochs=options.epochs,
        shuffle=False,
        callbacks=[timer],
        verbose=0,
    )
    timer.clock.report()


if __name__ == "__main__":
    main()

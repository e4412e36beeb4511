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
        with accelerating():
            return super().train_step(data)

    def test_step(self, data):
        with accelerating():
            return super().test_step(data)


def accelerating():
    def accelerate():
        Model.began = time.perf_counter()
        time.sleep(0.03)
        return True

    return tf.control_dependencies([tf.numpy_function(accelerate, [], tf.bool)])


class Timer(keras.callbacks.Callback):
    """A pass's first wait runs from its start, and so holds the making of the iterator."""

    def __init__(self):
        self.clock, self.asked, self.has_validated = OwnClock(), 0.0, False

    def ask(self, *_):
        self.asked = time.perf_counter()

    on_epoch_begin = on_test_begin = ask

    def on_train_batch_begin(self, batch, logs=None):
        if batch:
            self.ask()

    on_test_batch_begin = on_train_batch_begin

    def on_train_batch_end(self, batch, logs=None):
        self.clock.note_wait(self.asked, Model.began)
        self.clock.note_step()

    def on_test_batch_end(self, batch, logs=None):
        if self.has_validated:  # the first one compiles, which is no wait for data
            self.clock.note_wait(self.asked, Model.began)
        self.has_validated = True
        self.clock.note_step()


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

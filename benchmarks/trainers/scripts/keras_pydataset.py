"""Keras's `fit` on a PyDataset that hands no workers to its base class."""

import os

import keras
import numpy as np
import stopwatch

BATCH = 12


class Records(keras.utils.PyDataset):
    def __init__(self, length):
        super().__init__()
        self.length = length

    def __len__(self):
        return self.length // BATCH

    def __getitem__(self, batch):
        indices = np.array([stopwatch.read(batch * BATCH + each) for each in range(BATCH)])
        return np.float32(indices[:, None] / self.length), np.float32(indices % 2)


class Step(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        try:
            stopwatch.step(BATCH)
        except SystemExit:  # an orderly exit would wait forever for TensorFlow's prefetch
            os._exit(0)


if __name__ == "__main__":
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(Records(200_000), callbacks=[Step()], verbose=0)

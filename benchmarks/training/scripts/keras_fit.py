"""The model and the tf.data pipeline of examples/sparse_keras, under `fit`."""

import sys
from pathlib import Path

import keras
from job import Job

sys.path.append(str(Path(__file__).resolve().parents[3] / "examples/sparse_keras"))
from train import make_dataset, make_model


class EpochTicks(keras.callbacks.Callback):
    def __init__(self, clock):
        self.clock = clock

    def on_train_begin(self, logs=None):
        self.clock.tick()

    def on_epoch_end(self, epoch, logs=None):
        self.model.stop_training = self.clock.tick()


def cached(dataset):
    dataset = dataset.cache()
    for _ in dataset:
        pass
    return dataset


def main():
    job = Job(data="sparse-tfrecord")
    dataset = job.finish(make_dataset(job.options.data), free=cached)
    ticks = EpochTicks(job.stopwatch())
    make_model().fit(dataset, epochs=100_000, shuffle=False, callbacks=[ticks], verbose=0)


if __name__ == "__main__":
    main()

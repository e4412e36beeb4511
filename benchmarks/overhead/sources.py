"""Sources that cost next to nothing, so that feedrate's own cost shows."""

import itertools


def generator():
    while True:
        yield 0


def built_in():
    return itertools.repeat(0)


def tf_data():
    import tensorflow as tf

    return tf.data.Dataset.range(10**9).batch(8)

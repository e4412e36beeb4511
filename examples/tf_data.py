"""A tf.data pipeline that decodes and crops JPEG images.

feedrate measure examples/tf_data.py:make_dataset --set num_parallel_calls=None,2
"""

import tensorflow as tf
from pictures import make_jpegs


def decode(jpeg, label):
    return tf.image.random_crop(tf.io.decode_jpeg(jpeg, channels=3), (96, 96, 3)), label


def make_dataset(length=1000):
    jpegs = make_jpegs()
    labels = [index % 10 for index in range(len(jpegs))]
    records = tf.data.Dataset.from_tensor_slices((jpegs, labels)).repeat().take(length)
    return records.shuffle(256).map(decode).batch(32).prefetch(2)

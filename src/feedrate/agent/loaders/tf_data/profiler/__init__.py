"""What each op of a tf.data pipeline costs.

A copy first runs as written, which shows what its threads do to one another. In a second copy
every stage is serial, so that a stage's time less its inputs' is its own work, and never a wait
for another thread. TensorFlow's profiler times both from inside the runtime.
"""

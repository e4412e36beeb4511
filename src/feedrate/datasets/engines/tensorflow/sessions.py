"""FORWARD"""

# ruff: noqa
# fmt: off
from feedrate.datasets.engines.tensorflow.queue_feed import v1 as v1
from feedrate.datasets.engines.tensorflow.queue_feed import QueueGraph as QueueGraph
from feedrate.datasets.engines.tensorflow.queue_feed import _queue_name as _queue_name
__all__ = ['v1', 'QueueGraph', '_queue_name']

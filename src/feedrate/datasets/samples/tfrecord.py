"""Sparse examples, as a click or ranking model reads them."""

import zlib
from pathlib import Path

import numpy as np

from feedrate.datasets.samples.plan import Plan, groups
from feedrate.datasets.tfrecord.checksum import framed
from feedrate.datasets.tfrecord.messages import SequenceExample

# The size of a typical hashed feature space.
_VOCABULARY = 1_000_000
_VALUES_AT_ONCE = 200_000


def write_sparse(folder: Path, plan: Plan) -> None:
    mean = plan.ids_per_record
    for name, numbers, random in plan.shards():
        # The fastest level: random values leave the slower ones little to gain.
        deflater = zlib.compressobj(1)
        with open(folder / f"sparse-{name}.tfrecord.zlib", "wb") as output:
            for group in groups(numbers, max(1, _VALUES_AT_ONCE // mean)):
                lengths = random.integers(mean - mean // 2, mean + mean // 2 + 1, len(group))
                ends = np.cumsum(lengths).tolist()
                ids = random.integers(0, _VOCABULARY, ends[-1]).tolist()
                values = random.random(ends[-1], np.float32).tolist()
                labels = random.integers(0, 2, len(group)).tolist()
                records = [
                    framed(_example(label, ids[start:end], values[start:end]))
                    for label, start, end in zip(labels, [0, *ends], ends, strict=False)
                ]
                output.write(deflater.compress(b"".join(records)))
            output.write(deflater.flush())


def _example(label: float, ids: list[int], values: list[float]) -> bytes:
    example = SequenceExample()
    add = example.context.feature.add
    add(key="ids").value.int64_list.value.extend(ids)
    add(key="label").value.float_list.value.append(label)
    add(key="values").value.float_list.value.extend(values)
    return bytes(example.SerializeToString())

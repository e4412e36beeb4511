"""Reads datasets with an engine, in a process that keeps its framework out of pytest's.

Each line of input is a job, and each line of output the records or the error.
"""

import hashlib
import json
import os
import sys
import traceback

import numpy as np

from feedrate.agent.case import Case
from feedrate.agent.errors import FeedrateError
from feedrate.datasets.cases import prepare
from feedrate.datasets.columns import Ragged, cells
from feedrate.datasets.dataset_source import DatasetSource

LONGEST_SHOWN = 64


def leaves(value):
    """The numbers and texts in a value, as every framework can hold them."""
    if value is None:
        return []
    if isinstance(value, dict) and "values" in value:
        return leaves(split(value))
    if hasattr(value, "dense_shape"):
        return leaves(value.values)
    if hasattr(value, "numpy"):
        return leaves(value.numpy())
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return np.ma.filled(value, 0).ravel().tolist()
    if isinstance(value, np.ndarray):
        return leaves(list(value.flat))
    is_map = isinstance(value, list) and any(isinstance(part, tuple) for part in value)
    if isinstance(value, list | Ragged) and not is_map:
        return [leaf for part in value for leaf in leaves(part)]
    if isinstance(value, np.number | np.bool_ | int | float):
        return [value.item() if isinstance(value, np.generic) else value]
    return [(bytes(value) if isinstance(value, bytes) else str(value).encode()).decode("latin-1")]


def split(column):
    """A batch's column as a value for each record."""
    if hasattr(column, "dense_shape"):
        owners, values = np.asarray(column.indices)[:, 0], np.asarray(column.values)
        return [values[owners == index] for index in range(int(column.dense_shape[0]))]
    if isinstance(column, dict) and "offsets" in column:
        values, bounds = split(column["values"]), column["offsets"].tolist()
        return [values[cut] for cut in map(slice, bounds, bounds[1:])]
    if isinstance(column, dict):
        return split(np.ma.MaskedArray(np.asarray(column["values"]), column["missing"].numpy()))
    return cells(column.numpy() if hasattr(column, "numpy") else column)


def comparable(record):
    found = {}
    for name, value in record.items():
        if name.endswith("/shape"):
            continue
        if (shape := record.get(f"{name}/shape")) is not None:
            value = np.asarray(value)[tuple(map(slice, np.asarray(shape)))]
        # TensorFlow has no null, and delivers a zero or an empty text in its place.
        flat = [leaf for leaf in leaves(value) if leaf != ""]
        if flat not in ([], [0]):
            text = json.dumps(flat)
            is_long = len(text) > LONGEST_SHOWN
            found[name] = hashlib.sha1(text.encode()).hexdigest() if is_long else text
    return found


def read(path, fields, epochs, settings):
    source = DatasetSource(path, tuple(fields))
    _, (case,) = prepare(source, [Case("case", source, settings)])
    workload = source.build(case)
    count = workload.meter_for(None).count
    answer = {"settings": case.settings, "epochs": [], "sizes": [], "gauges": {}}
    for _ in range(epochs):
        records = []
        for item in workload.start_epoch():
            answer["gauges"] = answer["gauges"] or workload.gauges()
            answer["sizes"].append(count if count == 1 else count(item))
            values = item._asdict() if isinstance(item, tuple) else item
            rows = [values.values()]
            if count != 1:
                rows = zip(*map(split, values.values()), strict=True)
            records += [comparable(dict(zip(values, row, strict=True))) for row in rows]
        answer["epochs"].append(records)
    return answer


def serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            answer = read(**json.loads(line))
        except FeedrateError as error:
            answer = {"error": type(error).__name__, "message": str(error)}
        except Exception:
            answer = {"error": "Exception", "message": traceback.format_exc()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve()

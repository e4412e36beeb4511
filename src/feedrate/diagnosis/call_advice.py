"""What a costly call does, and what to write in its place.

It goes by the library's function that was seen to run and by the types that it was given, and never
by a name in the user's code.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from feedrate.agent.calls.call import Call
from feedrate.model import figures


class _Known(NamedTuple):
    # For the whole of "callee(operand, operand)", as in "torch.tensor(list)".
    pattern: str
    does: str
    remedy: str


_KNOWN = (
    _Known(
        r"\(pandas\.Series, .*|pandas\.\w+\.(query|isin|groupby|merge)\(.*",
        "goes through a whole column to find a few rows",
        "Group the rows once, as by `rows = frame.groupby(key).indices`, and look them up there.",
    ),
    _Known(
        r"pandas\.(DataFrame|Series)\..*|\(pandas\..*",
        "builds a new pandas object for each record",
        "Write `values = frame[columns].to_numpy()` once, and index that array.",
    ),
    _Known(
        r"torch\.(\w*[tT]ensor)\((list|tuple)\)",
        "converts a Python list one number at a time, also where the list holds arrays",
        "Keep the values in one NumPy array, and write `torch.from_numpy(array)`.",
    ),
    _Known(
        r"numpy\.(as)?array\((list|tuple)\)|(list|tuple|sum|max|min)\((numpy|torch)\..*|.*\.tolist\(.*",
        "makes a Python object of every number, or reads one",
        "Keep the values in an array from where they are read, and use the array's own methods.",
    ),
    _Known(
        r"copy\.deepcopy\(.*",
        "copies every nested object in Python",
        "Copy only what you change, as by `{**record, key: value}`.",
    ),
    _Known(
        r"(list|tuple)\.(index|count|remove)\(.*|\(.*, (list|tuple)\)",
        "searches a list from its start",
        "Build a dict or a set once, as `{value: at for at, value in enumerate(values)}`. "
        "To count numbers, use `np.bincount`.",
    ),
    _Known(
        r"re\..*",
        "scans the text with a regular expression",
        "Join the patterns into one, or split the text once and look its words up in a set.",
    ),
    _Known(
        r"(json|pickle|yaml|ast|xml|csv)\..*|(eval|pandas\.read_csv|numpy\.(loadtxt|genfromtxt))\(.*",
        "parses text or objects into values",
        "Convert the files once to arrays, such as .npy or Parquet, and read those.",
    ),
    _Known(
        r"(numpy\.(append|concatenate|[vh]stack|insert)|torch\.cat|pandas\.concat)\(.*",
        "copies all that has been gathered so far",
        "Collect the parts in a list and join them once, or fill an array of the final size.",
    ),
    _Known(
        r"(numpy|random)\.[\w.]*(choice|choices|permutation|shuffle)\(.*|torch\.randperm\(.*",
        "goes through the whole population for one draw",
        "Draw positions with `rng.integers`, or draw for a whole epoch in one call.",
    ),
    _Known(
        r"(tokenizers|transformers|sentencepiece|tiktoken)\..*",
        "tokenizes the same text again in each epoch",
        "Tokenize once, as by `dataset.map(tokenize, batched=True)`, and keep the ids.",
    ),
    _Known(
        r"PIL\.\w*File\..*|.*\(PIL\.\w*File\)|(cv2\.)?im(read|decode)\(.*",
        "decodes the picture at its full size",
        "Store the pictures at the size that you train on. A JPEG can also be decoded smaller, by "
        "`image.draft(mode, size)` or `cv2.IMREAD_REDUCED_COLOR_2`.",
    ),
    _Known(
        r"scipy\.\w+_(matrix|array)\..*",
        "builds and checks a new matrix for each record",
        "Take the rows of a whole batch at once, as by `matrix[indices]` in `__getitems__`.",
    ),
    _Known(
        r"(PIL|cv2|skimage|torchvision|albumentations|scipy)\..*",
        "works through every value that it is given",
        "Crop or shrink its input first, or apply it to the whole batch on the accelerator. If "
        "nothing random comes before it, store its results.",
    ),
)
_IN_PYTHON = (
    "works one value at a time in the interpreter",
    "Write it as operations on whole arrays, or store its results if they are not random.",
)
_NATIVE = "Give it less data, or store its results if they are not random."
# Calls that take a whole batch as readily as one record, and then share most of their cost.
_BATCHABLE = (
    r"(datasets|h5py|zarr|pyarrow|polars|xarray|netCDF4|scipy|torch)"
    r"\.\w+\.__getitem__\(.*, (numpy\.)?int\d*\)"
    r"|(tokenizers|transformers)\..*\(str\)|sklearn\.\w+\.(transform|predict)\(.*"
)
# Past a page, the call's time is that of its bytes.
_MOST_BATCHABLE_BYTES = 4096


def is_batchable(call: Call) -> bool:
    is_small = (call.result_bytes or 0.0) <= _MOST_BATCHABLE_BYTES
    return is_small and bool(re.fullmatch(_BATCHABLE, _seen(call)))


def _seen(call: Call) -> str:
    return f"{call.callee}({', '.join(call.operands)})"


def for_calls(calls: Sequence[Call], is_in_python: bool) -> tuple[str, str]:
    """Two sentences, for the costliest first of the calls that hold a cost. There may be none."""
    for call in calls[:2]:
        seen = _seen(call)
        if known := next((each for each in _KNOWN if re.fullmatch(each.pattern, seen)), None):
            return f"{_name(call)} {known.does}.", known.remedy
    if calls and calls[0].constructs and not calls[0].result_bytes:
        return (
            f"{_name(calls[0])} sets up a new object each time.",
            "Make it once, as in __init__, and give each record's values to its methods.",
        )
    name = _name(calls[0]) if calls else "It"
    if is_in_python:
        return f"{name} {_IN_PYTHON[0]}.", _IN_PYTHON[1]
    size = calls[0].result_bytes if calls else None
    return (
        f"{name} runs native code{f', for a result of {figures.size(size)}' if size else ''}.",
        _NATIVE,
    )


def _name(call: Call) -> str:
    if call.kind in ("loop", "comprehension"):
        return f"The {call.kind}"
    if call.kind == "call":
        return f"`{call.callee}`" if call.callee else "The call"
    return "The indexing" if call.kind == "indexing" else f"`{call.label}`"

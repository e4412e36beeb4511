"""A new format is one file and one line."""

import gzip
import json
import subprocess
import sys

import pytest

from feedrate.api.generate import generate

COUNTS = '''
    """Counts: a magic word, and then a record in each byte."""

    from dataclasses import replace

    import numpy as np

    from feedrate.datasets.columns import Block
    from feedrate.datasets.compression import content
    from feedrate.datasets.format import Chunk, Dataset, Format
    from feedrate.model.dataset import Field

    MAGIC = b"COUNTS"


    class Counts(Dataset):
        format = "counts"

        def __init__(self, found):
            super().__init__(found)
            self.fields = [Field(name="count", type="uint8", shape=())]

        def chunks(self, part, options):
            data = b"".join(content(part, options.requests)).removeprefix(MAGIC)
            offsets = range(len(MAGIC), len(MAGIC) + len(data))
            yield Chunk(part, range(len(data)), offsets, data, len(data))

        def decode(self, chunk, options):
            return Block(len(chunk), {"count": np.frombuffer(chunk.items, np.uint8).copy()})

        def scan(self, chunks):
            most = max(max(chunk.items) for chunk in chunks)
            return replace(self.info(), warnings=[f"The counts go up to {most}."])


    FORMAT = Format(
        name=Counts.format,
        title="counts",
        recognises=lambda head, _: head.startswith(MAGIC),
        open=Counts,
        may_be_compressed=True,
    )
'''
READ = """
import feedrate
batches = feedrate.read("data", batch_size=150, pool="process", workers=1)
print([batch["count"].tolist() for batch in batches])
"""


def printed(process):
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_a_new_format_is_inspected_measured_and_read(extended):
    extended.add_file("datasets/formats/counts.py", COUNTS)
    extended.add_line("datasets/formats/table.py", '"parquet",', '    "counts",')
    (data := extended.folder / "data").mkdir()
    (data / "a").write_bytes(b"COUNTS" + bytes(range(100)))
    (data / "b").write_bytes(gzip.compress(b"COUNTS" + bytes(range(100, 200))))
    (data / "README.md").write_text("Counts.")

    dataset = printed(extended.feedrate("inspect", "data", "--verify", "--json"))["dataset"]
    assert (dataset["format"], dataset["records"], dataset["files"]) == ("counts", 200, 2)
    assert [field["name"] for field in dataset["fields"]] == ["count"]
    assert dataset["warnings"] == ["The counts go up to 199."]

    options = ("--limits", "--epochs", 2, "--budget", "2s", "--json")
    results = printed(extended.feedrate("measure", "data", *options))["results"]
    levels = [result["settings"].get("rung") for result in results]
    assert levels == ["read", "decompress", "split", "decode", None]
    assert {(result["status"], result["epoch_records"]) for result in results} == {("ok", 200)}

    assert printed(extended.python("-c", READ)) == [list(range(150)), list(range(150, 200))]


@pytest.mark.parametrize(
    ("kind", "libraries"),
    [("sparse-tfrecord", ["google.protobuf"]), ("table-parquet", ["pyarrow"])],
)
def test_a_format_imports_no_library_of_another(tmp_path, kind, libraries):
    generate(kind, tmp_path, records=4)
    script = (
        "import json, sys, feedrate; feedrate.inspect(sys.argv[1], verify=True)\n"
        "large = ['google.protobuf', 'pyarrow', 'PIL', 'tifffile', 'cv2', 'fsspec']\n"
        "print(json.dumps([name for name in large if name in sys.modules]))"
    )
    command = [sys.executable, "-c", script, tmp_path]
    assert printed(subprocess.run(command, capture_output=True, text=True, timeout=60)) == libraries

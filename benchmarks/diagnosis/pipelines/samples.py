"""The pipelines' data, made once in the temporary folder. Run this file to make all of it."""

import functools
import gzip
import io
import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(tempfile.gettempdir(), f"feedrate-diagnosis-samples-{os.getuid()}").resolve()
MAKERS = {}


def sample(write):
    """Turn a function that fills a folder into one that returns the filled folder."""

    @functools.wraps(write)
    def folder():
        path = ROOT / write.__name__
        if not path.exists():
            ROOT.mkdir(exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=ROOT))
            write(draft)
            try:
                draft.rename(path)
            except OSError:  # another process was first
                shutil.rmtree(draft)
        return path

    MAKERS[write.__name__] = folder
    return folder


def picture(seed, size, kind="JPEG"):
    from PIL import Image

    rng = np.random.default_rng(seed)
    shapes = Image.fromarray(rng.integers(0, 230, (12, 12, 3), np.uint8)).resize((size, size))
    grain = rng.integers(0, 24, (size, size, 3), np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(np.asarray(shapes) + grain).save(encoded, kind)
    return encoded.getvalue()


def _write_photos(folder, count, size):
    for index in range(count):
        path = folder / str(index % 8) / f"{index:04}.jpg"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(picture(index, size))


@sample
def photos(folder):
    _write_photos(folder, 512, 160)


@sample
def scans(folder):
    _write_photos(folder, 384, 640)


def labelled(folder):
    """Each picture's path and class."""
    return [(str(path), int(path.parent.name)) for path in sorted(folder.glob("*/*.jpg"))]


def words():
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (4000, 9), np.uint8)
    return sorted({bytes(row[: 3 + index % 7]).decode() for index, row in enumerate(letters)})


def _reviews(count):
    rng, known = np.random.default_rng(1), np.array(words())
    return [
        {"id": index, "text": " ".join(rng.choice(known, 48)), "stars": index % 5}
        for index in range(count)
    ]


@sample
def reviews(folder):
    (folder / "vocab.txt").write_text("\n".join(words()))
    rows = _reviews(2048)
    for shard in range(4):
        lines = [json.dumps(row) + "\n" for row in rows[shard * 512 : (shard + 1) * 512]]
        (folder / f"part-{shard}.jsonl").write_text("".join(lines))


def review_rows():
    files = sorted(reviews().glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def vocabulary():
    return (reviews() / "vocab.txt").read_text().split()


@sample
def arrow_tables(folder):
    import pyarrow as pa

    rng = np.random.default_rng(2)
    files = labelled(photos())
    tables = {
        "reviews": pa.Table.from_pylist(_reviews(1024)),
        "sensors": pa.table({f"s{index}": rng.random(16384) for index in range(6)}),
        "photos": pa.table(
            {"jpeg": [Path(path).read_bytes() for path, _ in files], "label": [y for _, y in files]}
        ),
    }
    for name, table in tables.items():
        with pa.ipc.new_stream(str(folder / f"{name}.arrow"), table.schema) as writer:
            writer.write_table(table)


def _write_clicks(folder, **options):
    from feedrate.api.generate import generate

    generate("sparse-tfrecord", folder, **options)


@sample
def clicks(folder):
    _write_clicks(folder, records=12_000, files=4)


@sample
def uploads(folder):
    _write_clicks(folder, records=3000, files=3000)


@sample
def uploads_fixed(folder):
    import zlib

    records = b"".join(zlib.decompress(file.read_bytes()) for file in sorted(uploads().iterdir()))
    (folder / "all.tfrecord.gz").write_bytes(gzip.compress(records))


def _write_parquet(folder, columns, **options):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table(columns), folder / "part-0.parquet", use_dictionary=False, **options)


def _pages():
    rng, known = np.random.default_rng(3), np.array(words())
    texts = [" ".join(rng.choice(known, 1200)).encode() for _ in range(256)]
    return dict.fromkeys(("de", "en", "es", "fr"), texts * 16)


@sample
def archive(folder):
    _write_parquet(folder, _pages(), row_group_size=128, compression="brotli", compression_level=0)


@sample
def archive_fixed(folder):
    _write_parquet(folder, _pages(), row_group_size=128, compression="none")


# Some writers make one page of each column of a row group.
_WHOLE_PAGES = {"compression": "snappy", "data_page_size": 1 << 30}


@sample
def export(folder):
    _write_parquet(folder, _pages(), row_group_size=4096, **_WHOLE_PAGES)


@sample
def export_fixed(folder):
    _write_parquet(folder, _pages(), row_group_size=64, **_WHOLE_PAGES)


def _write_listings(folder, with_photo):
    rng = np.random.default_rng(4)
    columns = {"id": np.arange(768), "price": rng.random(768), "rooms": rng.integers(1, 9, 768)}
    if with_photo:
        pictures = [picture(seed, 224, "PNG") for seed in range(32)]
        columns["photo"] = pictures * 24
    _write_parquet(folder, columns, row_group_size=64, compression="none")


@sample
def listings(folder):
    _write_listings(folder, with_photo=True)


@sample
def listings_fixed(folder):
    _write_listings(folder, with_photo=False)


def make_all():
    for folder in MAKERS.values():
        folder()


if __name__ == "__main__":
    make_all()
    print(ROOT)

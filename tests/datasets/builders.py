"""Small files of each format, built with no help from the code under test."""

import io
import os
import struct
import tarfile

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from feedrate.datasets.columns import Ragged, cells


def varint(number):
    number &= (1 << 64) - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(encoded) + bytes([number])


def sized(field, data):
    return bytes([field << 3 | 2]) + varint(len(data)) + data


def feature(values, kind=None, packed=True):
    """None is a feature without a kind. An empty list needs `kind`."""
    if values is None:
        return b""
    kind = kind or type(values[0])
    if kind is bytes:
        return sized(1, b"".join(sized(1, value) for value in values))
    items = [struct.pack("<f", value) if kind is float else varint(value) for value in values]
    if packed:
        body = sized(1, b"".join(items)) if items else b""
    else:
        body = b"".join((b"\x0d" if kind is float else b"\x08") + item for item in items)
    return sized(2 if kind is float else 3, body)


def entries(pairs):
    return b"".join(sized(1, sized(1, key.encode()) + sized(2, value)) for key, value in pairs)


def example(packed=True, **features):
    return sized(1, entries((k, feature(v, packed=packed)) for k, v in features.items()))


def feature_lists(**lists):
    steps = {k: b"".join(sized(1, feature(step)) for step in v) for k, v in lists.items()}
    return sized(2, entries(steps.items()))


def masked_crc(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def tfrecord(records):
    return b"".join(header(len(data)) + data + masked_crc(data) for data in records)


def numbered(start, stop):
    return tfrecord(example(id=[number]) for number in range(start, stop))


def tar(members, format=tarfile.USTAR_FORMAT):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=format) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return output.getvalue()


def pixels(*shape, seed=0, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype)


def picture(array, kind="PNG"):
    output = io.BytesIO()
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(output, kind)
    return output.getvalue()


def npy(array):
    output = io.BytesIO()
    np.save(output, array)
    return output.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def plain(value):
    """Any delivered value as lists, dicts and Python scalars."""
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, Ragged) or (isinstance(value, np.ndarray) and value.ndim):
        return [plain(cell) for cell in cells(value)]
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def rows(reader):
    return [plain(row) for row in reader]


def unbatched(batches):
    return [
        dict(zip(batch, values, strict=True))
        for batch in batches
        for values in zip(*plain(batch).values(), strict=True)
    ]


def ids(reader, name="id"):
    return [int(row[name]) for row in reader]


def point_s3_at(patch, port):
    """A stand-in on loopback is then all that an S3 client can see."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        patch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }.items():
        patch.setenv(name, value)

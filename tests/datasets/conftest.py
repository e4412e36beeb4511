import json

import pytest

from feedrate.datasets.formats.tfrecord import framing


@pytest.fixture(scope="session")
def expected(shared_data):
    return json.loads((shared_data / "expected.json").read_text())["files"]


@pytest.fixture
def small_chunks(monkeypatch):
    """A few thousand small records then span many chunks."""
    monkeypatch.setattr(framing, "CHUNK_BYTES", 2048)
    monkeypatch.setattr(framing, "_SMALL_RECORDS_FACTOR", 1)
    monkeypatch.setattr("feedrate.datasets.storage.READ_BYTES", 2048)

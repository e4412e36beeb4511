import json
import subprocess
import sys
from pathlib import Path

import pytest

from feedrate.agent import errors
from feedrate.api.generate import generate

ROOT = Path(__file__).parents[2]


class Worker:
    def __init__(self, python):
        self._process = subprocess.Popen(
            [python, str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def read(self, path, fields=(), epochs=1, **settings):
        job = {"path": str(path), "fields": fields, "epochs": epochs, "settings": settings}
        print(json.dumps(job), file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise getattr(errors, answer["error"], RuntimeError)(answer["message"])
        return answer

    def records(self, path, fields=(), **settings):
        """In an order of their own, since several engines shuffle."""
        answer = self.read(path, fields, **settings)
        assert sum(answer["sizes"]) == len(answer["epochs"][0]) > 0
        return sorted(answer["epochs"][0], key=lambda record: sorted(record.items()))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self._process.communicate(timeout=20)
        finally:
            self._process.kill()


@pytest.fixture(scope="session")
def native():
    with Worker(sys.executable) as worker:
        yield worker


@pytest.fixture(scope="module")
def worker():
    with Worker(sys.executable) as worker:
        yield worker


@pytest.fixture(scope="session")
def petastorm_python():
    python = ROOT / ".venv-petastorm/bin/python"
    if not python.exists():
        pytest.skip("needs Petastorm's environment: run `make petastorm-env`")
    return str(python)


@pytest.fixture(scope="module")
def petastorm(petastorm_python):
    with Worker(petastorm_python) as worker:
        yield worker


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A small dataset of each kind, in a folder of that name."""
    folder = tmp_path_factory.mktemp("samples")
    generate("sparse-tfrecord", folder / "sparse-tfrecord", records=250, ids_per_record=6)
    generate("table-parquet", folder / "table-parquet", records=250)
    generate("petastorm", folder / "petastorm-scalars", records=250, rows="scalars")
    for kind in ("images-parquet", "petastorm", "webdataset", "image-folder"):
        generate(kind, folder / kind, records=50, image_size=8)
    return folder

import functools
import http.server
import importlib
import os
import threading

import msgspec
import pytest

from feedrate.agent.errors import DataError, MissingExtraError, UnsupportedError
from feedrate.api.generate import generate
from feedrate.api.measure import measure
from feedrate.datasets import remote
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.reader import read
from feedrate.datasets.sample_kinds import KINDS
from tests.datasets.builders import ids, numbered, point_s3_at, rows, write

pytestmark = pytest.mark.timeout(90)


@pytest.fixture(scope="module")
def s3():
    """A client of a stand-in for S3 on loopback, which is also all that the reader can see."""
    boto3, moto = pytest.importorskip("boto3"), pytest.importorskip("moto.server")
    pytest.importorskip("s3fs")
    server = moto.ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        point_s3_at(patch, server.get_host_and_port()[1])
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="data")
        yield client
    server.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_reads_the_same_from_s3_as_from_disk(s3, tmp_path, kind):
    small = {"image_size": 4} if "image_size" in KINDS[kind].options else {}
    local = generate(kind, tmp_path, records=3, **small)
    for path in filter(os.path.isfile, tmp_path.rglob("*")):
        key = f"{kind}/{path.relative_to(tmp_path)}"
        s3.put_object(Bucket="data", Key=key, Body=path.read_bytes())
    reader = read(f"s3://data/{kind}")
    assert rows(reader) == rows(read(tmp_path))
    assert (reader.dataset.format, reader.dataset.info().fields) == (local.format, local.fields)


@pytest.mark.parametrize("path", ["shards/", "shards/train-*", "shards/train@2", "sh?rds"])
def test_folders_globs_and_shard_specs_work_on_s3(s3, path):
    s3.put_object(Bucket="data", Key="shards/train-00000-of-00002", Body=numbered(0, 2))
    s3.put_object(Bucket="data", Key="shards/train-00001-of-00002", Body=numbered(2, 4))
    s3.put_object(Bucket="data", Key="shards/_SUCCESS", Body=b"")
    s3.put_object(Bucket="data", Key="shards-old/train-00000-of-00002", Body=numbered(9, 10))
    assert ids(read(f"s3://data/{path}")) == [0, 1, 2, 3]


@pytest.mark.parametrize("url", ["s3://data/absent", "s3://no-bucket/x", "s3://me:hun/ter2@data/x"])
def test_a_missing_object_is_a_data_error_without_credentials(s3, url):
    with pytest.raises(DataError, match=r"s3://(data|no-bucket)/") as caught:
        open_dataset(url)
    assert "hun" not in str(caught.value)


def test_a_dataset_on_s3_is_measured_on_every_level_and_pool(s3, one_trial):
    s3.put_object(Bucket="data", Key="measured/a", Body=numbered(0, 100))
    settings = {"pool": ["thread", "process"]}
    run = measure("s3://data/measured", settings=settings, limits=True, epochs=1, budget=60)
    assert [(result.epoch_records, result.cache) for result in run.results] == [(100, None)] * 5


def test_the_metadata_service_is_not_among_the_sources_of_keys(s3):
    system, _ = remote._locate("s3://data")
    providers = system.session.get_component("credential_provider").providers
    assert "env" in [provider.METHOD for provider in providers]
    assert "iam-role" not in [provider.METHOD for provider in providers]


def test_s3_without_its_extra_gives_the_install_line(s3, monkeypatch):
    def lacking(name):
        raise ImportError(name)

    remote._s3.cache_clear()
    monkeypatch.setattr(importlib, "import_module", lacking)
    with pytest.raises(MissingExtraError, match=r"feedrate\[s3\]"):
        open_dataset("s3://data/x")


@pytest.fixture
def web(tmp_path):
    pytest.importorskip("aiohttp")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_credentials_in_a_url_reach_neither_the_info_nor_an_error(tmp_path, web):
    path = write(tmp_path / "a", numbered(0, 3) + b"cut")
    dataset = open_dataset(f"http://me:hunter2@{web}/a?token=hunter3")
    assert dataset.info().path == f"http://{web}/a"
    assert "hunter" not in f"{msgspec.json.encode(dataset.info())} {dataset} {dataset.files}"
    reader = read(f"http://me:hunter2@{web}/a?token=hunter3")
    for message in ("after 3 good records", "Cannot read"):
        with pytest.raises(DataError, match=message) as caught:
            list(reader)
        assert "hunter" not in str(caught.value)
        path.unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:se/cr@et@bucket/train@8", "s3://bucket/train@8"),
        ("s3://key:open sesame@bucket/train", "s3://bucket/train"),
        ("https://token@host:8080/a@b/c?sig=x&y=z", "https://host:8080/a@b/c"),
        ("https://host/a?hunter2", "https://host/a"),
        ("https://host/a#key=a/b c", "https://host/a"),
        ("s3://bucket/part-?.tar", "s3://bucket/part-?.tar"),
        ("/local/a:b@c?d=e", "/local/a:b@c?d=e"),
    ],
)
def test_only_credentials_are_taken_out_of_a_name(url, shown):
    assert remote.redact(url) == shown


def test_an_unknown_scheme_is_unsupported():
    with pytest.raises(UnsupportedError, match="Cannot read nonsense://x"):
        open_dataset("nonsense://x")

"""Petastorm takes URLs, in which some characters of a path mean something else."""

import shutil

import pytest

pytestmark = pytest.mark.timeout(90)


def test_a_path_may_hold_what_a_url_cannot(petastorm, samples, tmp_path):
    for kind in ("petastorm-scalars", "table-parquet"):
        path = shutil.copytree(samples / kind, tmp_path / kind / "run #1; 100%41 é")
        expected = petastorm.records(samples / kind)
        assert petastorm.records(path, engine="petastorm") == expected

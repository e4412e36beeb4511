"""Options, shards and the code that is sent. Nothing here starts or contacts Ray."""

import importlib.util
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import feedrate
from feedrate.agent.case import Case
from feedrate.agent.errors import DataError, MissingExtraError, UsageError
from feedrate.agent.trial.sources import LiveSource, NamedSource, build_workload
from feedrate.cluster import address, cluster_sweep, rank_groups, sent_code
from feedrate.cluster.rank_groups import RankGroup
from feedrate.datasets import cases as datasets
from feedrate.datasets.catalog import open_dataset
from feedrate.datasets.dataset_source import DatasetSource
from feedrate.timing import step_options
from tests.datasets.builders import numbered

# Refused as an address, should a check under test ever let a request through.
NOWHERE = "no-port"


def numbers(rank=0):
    return range(10)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cluster": None, "nodes": 2}, "--nodes needs --cluster"),
        ({"nodes": 0}, "at least 1"),
        ({"nodes": "1,,2"}, "at least 1"),
        ({"per_node": [1.5]}, "at least 1"),
        ({"accelerators": 2}, "needs --step-time"),
        ({"accelerators": 3, "nodes": 2, "per_node": 2, "step_time": "1ms"}, "must equal"),
        ({"args": {"rank": 1}}, "its own rank"),
        ({"env": {"WORLD_SIZE": "4"}}, "its own WORLD_SIZE"),
        ({"trace": "trace.json"}, "this machine only"),
        ({"step_time": "unet3d-h100"}, "--records-per-item"),
    ],
)
def test_bad_usage_is_refused_before_the_cluster_is_contacted(options, words):
    with pytest.raises(UsageError, match=words):
        feedrate.measure(numbers, **{"cluster": NOWHERE, **options})


def test_a_missing_ray_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(MissingExtraError, match=r"pip install 'feedrate\[ray\]'"):
        feedrate.measure(numbers, cluster=NOWHERE)


def test_ctrl_c_while_joining_still_saves_a_run(monkeypatch, tmp_path):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(address, "checked", str)
    monkeypatch.setattr(cluster_sweep, "Link", interrupted)
    with pytest.raises(KeyboardInterrupt):
        feedrate.measure(numbers, cluster=NOWHERE, output=tmp_path / "run.json")
    run = feedrate.load(tmp_path / "run.json")
    assert (run.interrupted, [each.status for each in run.results]) == (True, ["skipped"])


@pytest.mark.parametrize(
    ("heads", "found"), [(["a:1", "a:1"], "a:1"), (["a:1", "b:2"], "auto"), ([], "auto")]
)
def test_auto_is_the_only_cluster_that_has_a_node_here(monkeypatch, heads, found):
    running = [{"name": "raylet", "cmdline": ["raylet", f"--gcs-address={it}"]} for it in heads]
    running += [{"name": "python", "cmdline": ["--gcs-address=c:3"]}]
    running += [{"name": "raylet", "cmdline": None}]
    processes = [SimpleNamespace(info=each) for each in running]
    monkeypatch.setattr(address.psutil, "process_iter", lambda _: processes)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert address._current() == found


def test_accelerators_are_spread_evenly_over_the_nodes():
    cases = RankGroup(Case("", LiveSource(None)), nodes=3, ranks=8).cases()
    assert [case.rank.node for case in cases] == [0, 0, 0, 1, 1, 1, 2, 2]
    assert [dict(case.process.env)["LOCAL_RANK"] for case in cases] == list("01201201")
    assert rank_groups.Request("", [4], [], [2, 8]).sizes(4) == [(2, 2), (4, 8)]


def test_a_preset_is_scaled_to_the_batch():
    case = Case("", DatasetSource(""), {"batch_size": 100})
    assert step_options.with_preset(case, "resnet50-h100", 20).step_seconds == pytest.approx(0.056)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Three files of 20 records, each with its own id."""
    folder = tmp_path_factory.mktemp("records")
    for part in range(3):
        (folder / f"part-{part}.tfrecord").write_bytes(numbered(20 * part, 20 * part + 20))
    return folder


def group_of(path, ranks, **settings):
    source = DatasetSource(str(path))
    _, cases = datasets.prepare(source, [Case("data", source, settings)])
    (group,), warnings = rank_groups.rank_groups(cases, [(ranks, ranks)], open_dataset(path))
    return group, [each.code for each in warnings.values()]


def delivered(path, ranks, engine):
    group, _ = group_of(path, ranks, engine=engine)
    return [
        [
            int(each)
            for batch in build_workload(case).start_epoch()
            for each in np.ravel(batch["id"])
        ]
        for case in group.cases()
    ]


@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
def test_every_record_goes_to_exactly_one_rank(records, ranks):
    shards = delivered(records, ranks, "native")
    assert all(shards)
    assert sorted(each for shard in shards for each in shard) == list(range(60))
    assert group_of(records, ranks)[1] == ["shared-parts"] * (ranks > 3)


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs tensorflow")
def test_tensorflows_own_readers_take_whole_files(records, pytestconfig):
    script = (
        "import json, sys; from tests.cluster.test_planning import delivered;"
        "print(json.dumps([delivered(sys.argv[1], 2, name) for name in ('tf-data', 'tf-queue')]))"
    )
    command = [sys.executable, "-c", script, records]
    done = subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, done.stderr
    for first, second in json.loads(done.stdout):
        assert sorted(first) == [*range(20), *range(40, 60)]
        assert sorted(second) == [*range(20, 40)]
    with pytest.raises(UsageError, match="3 file"):
        group_of(records, 4, engine="tf-data")


def test_an_empty_file_is_no_ranks_whole_share(tmp_path):
    for part, data in enumerate([numbered(0, 5), b"", numbered(5, 10)]):
        (tmp_path / f"part-{part}.tfrecord").write_bytes(data)
    assert delivered(tmp_path, 2, "native") == [[*range(5)], [*range(5, 10)]]


def test_a_node_with_only_part_of_the_dataset_is_refused(records, tmp_path):
    for file in records.iterdir():
        (tmp_path / file.name).symlink_to(file)
    group, _ = group_of(tmp_path, 2)
    (tmp_path / "part-2.tfrecord").unlink()
    with pytest.raises(DataError, match="has 2 file"):
        build_workload(group.cases()[0])


def test_a_module_is_sent_from_wherever_it_is_found_unless_it_is_installed(tmp_path, monkeypatch):
    for name in ("library/own/loader.py", "work/beside.py"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    monkeypatch.syspath_prepend(tmp_path / "library")
    monkeypatch.chdir(tmp_path / "work")
    found = [
        sent_code.code_folder(None, NamedSource(module, "make", is_file=False))
        for module in ("own.loader", "beside", "numpy.random", "json", "absent")
    ]
    assert found == [str(tmp_path / "library"), str(tmp_path / "work"), None, None, None]


def test_only_the_users_python_files_are_sent(tmp_path):
    sent = ["train.py", "src/package/loader.py"]
    kept = ["keys.json", ".git/hook.py", "venv/pyvenv.cfg", "venv/site.py", "data/a/b/stray.py"]
    for name in sent + kept:
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).touch()
    sent_code.stage(str(tmp_path / "project"), str(tmp_path))
    copy = tmp_path / sent_code.SENT_FOLDER
    assert {str(each.relative_to(copy)) for each in copy.rglob("*.*")} == set(sent)

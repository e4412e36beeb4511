"""The planted costs are CPU time or sleeps, so the bounds hold on a busy machine too."""

import importlib.util

import pytest


def needs(package):
    return pytest.mark.skipif(not importlib.util.find_spec(package), reason=f"needs {package}")


def by_name(profile):
    return {stage.name: stage for stage in profile.stages}


@needs("torch")
@pytest.mark.parametrize(("source", "workers"), [("in_process", 0), ("slow", 2), ("spawned", 1)])
def test_a_data_loader_is_opened_down_to_each_transform(profile_of, line, source, workers):
    profile = profile_of(f"loaders.py:{source}", seconds=1.2)
    stages = by_name(profile)
    expected = ["sample", "fetch", "steps[0] Burn", "steps[1] Burn", "collate"]
    assert [name for name in stages if name in expected] == expected
    assert stages["steps[1] Burn"].cpu_seconds > stages["steps[0] Burn"].cpu_seconds
    assert stages["steps[1] Burn"].runs_in == ("processes" if workers else "consumer")
    assert stages["fetch"].where == line("loaders.py", "wait")
    assert stages["fetch"].calls_per_record == pytest.approx(1)
    assert stages["collate"].calls_per_record == pytest.approx(1 / 8)
    assert ("hand-over (worker)" in stages) == (workers > 0)
    assert profile.made_at == line("loaders.py", "made")
    assert (profile.workers, profile.workers_restart) == (workers, workers > 0)
    assert profile.items_in_flight == (2 * workers or None)
    assert (profile.worker_start_seconds is None) == (workers == 0)
    assert min(profile.task_seconds) > 8 * 0.0035
    assert (profile.item_bytes, profile.item_arrays) == (8 * 1024, 1)
    assert profile.blind_spots == []


@needs("torch")
def test_a_loader_inside_a_generator_is_opened_and_its_pinned_workers_are_seen(profile_of):
    profile = profile_of("loaders.py:wrapped", seconds=1.2)
    assert {"steps[1] Burn", "wrapped"} <= set(by_name(profile))
    assert "_pin" not in by_name(profile)
    assert (profile.workers, profile.allowed_cores) == (2, 1)


@needs("torch")
def test_lazy_decoding_is_not_billed_to_the_first_transform(profile_of):
    stages = by_name(profile_of("loaders.py:pictures"))
    assert max(stages, key=lambda name: stages[name].cpu_seconds) == "decode image (lazy)"


@needs("torch")
def test_a_shuffle_buffer_is_found_inside_a_worker(profile_of):
    profile = profile_of("loaders.py:stream")
    assert profile.records_before_first_item == 300
    assert by_name(profile)["fetch"].role == "shuffle"


@needs("torch")
def test_a_buffer_that_workers_fill_is_told_from_a_pass_while_the_loader_is_built(profile_of):
    assert profile_of("loaders.py:buffered_behind_workers").records_before_first_item == 300
    assert profile_of("loaders.py:summed_beforehand").records_before_first_item is None


@needs("torch")
def test_workers_that_copy_a_list_page_by_page_grow(profile_of):
    assert 1000 < profile_of("loaders.py:copied", seconds=3).growth_bytes_per_record < 10_000


@needs("grain")
@pytest.mark.parametrize(("source", "place"), [("threaded", "threads"), ("processes", "processes")])
def test_each_grain_node_is_a_stage(profile_of, line, source, place):
    stages = by_name(profile_of(f"nodes.py:{source}", seconds=1.2))
    load = stages["map load"]
    assert list(stages).index("map load") < list(stages).index("map Burn")
    assert (load.runs_in, load.parallelism) == (place, 4)
    assert (load.where, load.made_at) == (line("nodes.py", "load"), line("nodes.py", "adds load"))


@needs("grain")
def test_a_grain_loaders_operations_go_by_their_own_names(profile_of):
    stages = by_name(profile_of("nodes.py:loader"))
    assert max(stages, key=lambda name: stages[name].cpu_seconds) == "map Burn"
    assert stages["batch"].calls_per_record == pytest.approx(1 / 8)


@needs("datasets")
@needs("torch")
def test_what_is_mapped_over_a_hugging_face_dataset_is_a_stage(profile_of, line):
    for source in ("mapped", "streamed"):
        assert by_name(profile_of(f"tables.py:{source}"))["lookup"].where == line(
            "tables.py", "lookup"
        )
    assert profile_of("tables.py:streamed").records_before_first_item == 100

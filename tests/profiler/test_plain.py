"""The planted costs are CPU time or sleeps, so the bounds hold on a busy machine too."""

import pytest


def by_name(profile):
    return {stage.name: stage for stage in profile.stages}


def test_work_that_keeps_the_gil_gets_its_share_beside_work_that_releases_it(profile_of, line):
    stages = by_name(profile_of("plain.py:quarters", seconds=2))
    for name in ("first", "spin", "squeeze"):
        assert 0.0007 < stages[name].cpu_seconds < 0.0045
        assert stages[name].calls_per_record == pytest.approx(1)
    assert stages["spin"].gil_share > 0.75 > stages["squeeze"].gil_share
    assert stages["squeeze"].where == line("plain.py", "squeeze")
    assert stages["quarters"].where == line("plain.py", "nap")
    assert stages["quarters"].blocked_seconds > 0.0005 > stages["spin"].blocked_seconds


def test_a_long_line_without_a_call_is_not_billed_to_the_next(profile_of, line):
    assert by_name(profile_of("plain.py:searching"))["searching"].where == line(
        "plain.py", "search"
    )


def test_a_stage_that_fills_up_first_is_a_shuffle_and_one_that_groups_is_not(profile_of):
    profile = profile_of("plain.py:shuffled")
    stages = by_name(profile)
    assert [name for name in stages if name != "iterator"] == ["read", "mix", "group"]
    assert [name for name, stage in stages.items() if stage.role == "shuffle"] == ["mix"]
    assert profile.records_before_first_item == 500
    assert stages["mix"].output_bytes_per_record == pytest.approx(8000, rel=0.01)


def test_waiting_for_a_background_thread_is_that_threads_cost(profile_of, line):
    stages = by_name(profile_of("plain.py:prefetched"))
    assert stages["produce"].runs_in == "threads"
    assert stages["produce"].where == line("plain.py", "produce")
    assert stages["produce"].blocked_seconds > 0.001
    assert stages["prefetched"].blocked_seconds < 0.0005


def test_threads_that_run_python_wait_for_the_gil(profile_of):
    profile = profile_of("plain.py:hogging_threads", seconds=1.5)
    assert by_name(profile)["spin"].parallelism == 4
    assert sum(stage.gil_wait_seconds or 0 for stage in profile.stages) > 0.001
    assert profile.task_seconds


def test_a_pools_spawned_processes_are_followed(profile_of):
    profile = profile_of("plain.py:process_pool")
    spin = by_name(profile)["spin"]
    assert (profile.workers, profile.workers_restart) == (2, False)
    assert (spin.runs_in, spin.parallelism) == ("processes", 2)
    assert spin.cpu_seconds > 0.001


def test_a_leak_is_growth_and_a_steady_pipeline_has_none(profile_of):
    leak = profile_of("plain.py:leaking", seconds=2).growth_bytes_per_record
    assert leak == pytest.approx(1 << 17, rel=0.3)
    assert profile_of("plain.py:quarters", seconds=2).growth_bytes_per_record == 0


def test_activity_has_waits_steps_stages_and_memory(profile_of):
    activity = profile_of("plain.py:quarters", step_seconds=0.005, activity=True).activity
    assert {"wait", "step", "spin"} <= {span.name for span in activity.spans}
    assert all(span.seconds >= 0 for span in activity.spans)
    assert "private memory, bytes" in {counter.name for counter in activity.counters}

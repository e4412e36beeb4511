import re
from dataclasses import replace
from pathlib import Path

import pytest

from feedrate.agent.profile import Tunable
from feedrate.agent.record_check.frozen import Frozen
from feedrate.diagnosis import fixes
from feedrate.diagnosis.candidates import ranked
from feedrate.diagnosis.causes import pageable_memory, shallow_prefetch
from feedrate.diagnosis.causes.table import CAUSES, candidates_in
from feedrate.diagnosis.findings import after_experiments, diagnose_unproven
from feedrate.diagnosis.pipeline_profile import disturbance
from feedrate.diagnosis.search import Outcome
from feedrate.model.dataset import DatasetInfo
from feedrate.model.diagnosis import Proof
from feedrate.model.result import Estimate, WatchedLoop
from tests.diagnosis.made_up import MACHINE, call, evidence, profile, stage, tunable

DECODE = {"cpu": 1e-3, "gil": 0.1}
IN_WORKERS = {"runs_in": "processes", "parallelism": 4}
POOL = {"runs_in": "threads", "parallelism": 4}


def dataset(**facts):
    known = {"files": 4, "disk_bytes": 10**8, "records": 10_000, "compression": ["none"]}
    return DatasetInfo(path="d", format="parquet", **known | facts)


def stepped(seconds, stall_share):
    return {"step_seconds": seconds, "stall_share": stall_share}


EXAMPLES = {
    "allocator": evidence(
        profile(stage(**DECODE, system_seconds=0.7e-3, page_faults_per_record=400.0))
    ),
    "blocking-io": evidence(profile(stage(cpu=1e-4, blocked=5e-3))),
    "cpu-limit": evidence(
        profile(stage(**DECODE, **IN_WORKERS), workers=4, runnable_threads=4.0, allowed_cores=1)
    ),
    "decompression": evidence(
        profile(
            stage(cpu=1e-5), stage("inflate", "decompress", cpu=1e-3, output_bytes_per_record=1e5)
        ),
        dataset=dataset(compression=["gzip"]),
    ),
    "frozen-randomness": evidence(
        profile(stage(blocked=5e-3), workers=2),
        frozen=Frozen("copied", "`dataset.rng`", "data.py:9", 32, 32, True, True),
    ),
    "duplicate-records": evidence(profile(stage(blocked=5e-3), workers=2), copies=2.0),
    "gil-bound": evidence(profile(stage(cpu=1e-3, gil=1.0, gil_wait_seconds=3e-3, **POOL))),
    "heavy-field": evidence(
        profile(stage(cpu=1e-3), fields=[stage("image", cpu=0.9e-3), stage("label", cpu=1e-5)]),
        dataset=dataset(),
    ),
    "invariant-work": evidence(
        profile(stage(cpu=1e-3, gil=1.0)), calls=[call(has_same_inputs=True, has_same_result=True)]
    ),
    "read-amplification": evidence(
        profile(stage(cpu=1e-3, gil=1.0)), calls=[call(read_bytes=1e6, result_bytes=5e4)]
    ),
    "large-row-groups": evidence(
        profile(stage(cpu=1e-3)), dataset=dataset(files=1, row_groups=1, disk_bytes=10**9)
    ),
    "memory-growth": evidence(
        profile(stage(**DECODE), growth_bytes_per_record=1e6, private_bytes=10**8)
    ),
    "no-overlap": evidence(profile(stage(blocked=1e-3)), result=stepped(0.01, 0.5)),
    "oversubscription": evidence(
        profile(stage(**DECODE, **IN_WORKERS), workers=4, runnable_threads=16.0, library_threads=4)
    ),
    "per-record-work": evidence(
        profile(stage(cpu=6e-6, gil=1.0), stage("collate", "batch", cpu=3e-6)), record_bytes=20
    ),
    "repeated-work": evidence(
        profile(stage(**DECODE, **POOL), tunables=[tunable("cache", to=True, stages=("fetch",))])
    ),
    "serial-stage": evidence(profile(stage(**DECODE), tunables=[tunable("processes")])),
    "shallow-prefetch": evidence(
        profile(stage(**DECODE, **IN_WORKERS), workers=2, tunables=[tunable("prefetch", now=2)]),
        burst_items=16,
    ),
    "shared-memory": evidence(
        profile(stage(**DECODE), workers=4, items_in_flight=8, item_bytes=1e7), shm_bytes=2**26
    ),
    "shuffle-fill": evidence(
        profile(stage(**DECODE), stage("shuffle", "shuffle"), records_before_first_item=8000),
        result={"epoch_restart_seconds": 8.0},
    ),
    "slow-code": evidence(profile(stage(cpu=1e-3, gil=1.0), tunables=[tunable("processes")])),
    "small-files": evidence(profile(stage(cpu=1e-4)), dataset=dataset(files=5000)),
    "straggler": evidence(
        profile(
            stage(blocked=1e-3, **IN_WORKERS),
            workers=4,
            task_seconds=[0.005] * 45 + [0.3] * 5,
            idle_share=0.5,
        )
    ),
    "idle-workers": evidence(
        profile(
            stage(**DECODE, **IN_WORKERS),
            workers=4,
            worker_items=[80, 0, 0, 0],
            workers_run_dry=True,
        )
    ),
    "new-iterator": evidence(profile(stage(**DECODE)), is_renewed=True),
    "worker-restart": evidence(
        profile(stage(**DECODE, **IN_WORKERS), workers=4, workers_restart=True),
        result={"epoch_restart_seconds": 2.0},
    ),
    "worker-transfer": evidence(
        profile(stage(cpu=1e-4, **IN_WORKERS), stage("out", "hand-over", cpu=1e-3), workers=4)
    ),
}


def causes(found):
    return [each.cause for each in ranked(candidates_in(found, is_tuning=True))]


@pytest.mark.parametrize("cause", EXAMPLES)
def test_each_cause_comes_first_on_its_own_evidence(cause):
    assert causes(EXAMPLES[cause])[0] == cause


def test_every_cause_has_an_example_and_a_row_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "causes.md").read_text()
    named = {*EXAMPLES, "pageable-memory"}  # which no evidence shows
    assert len(CAUSES) == len(named)
    assert set(re.findall(r"^\| `([a-z-]+)` \|", page, re.MULTILINE)) == named


@pytest.mark.parametrize(
    ("workers", "burst_items", "depth"), [(2, 16, 8), (3, 16, 6), (2, 4, None), (0, 16, None)]
)
def test_the_workers_keep_as_many_items_ready_as_the_loop_takes_at_once(
    workers, burst_items, depth
):
    found = profile(stage(**DECODE), workers=workers, tunables=[tunable("prefetch", now=2)])
    candidate = shallow_prefetch.candidate(evidence(found, burst_items=burst_items))
    assert (candidate and candidate.changes[0].settings["prefetch"]) == depth


def test_pageable_memory_is_tried_only_with_a_real_step_and_named_only_with_a_proof():
    pinning = tunable("pinning", "pin_memory", False, to=True)
    found = profile(stage(**DECODE), tunables=[pinning], item_bytes=1e7)
    assert pageable_memory.candidate(evidence(found, result=stepped(0.01, 0.5))) is None
    real = evidence(found, result=stepped(0.01, 0.5), has_real_step=True)
    candidate = pageable_memory.candidate(real)
    (change,) = candidate.changes
    assert change.settings == {"pin_memory": True}
    assert "pageable-memory" not in [each.cause for each in diagnose_unproven(real).findings]

    def findings(outcome):
        return after_experiments([candidate], real, {candidate.cause: outcome}, [])

    assert findings(Outcome(is_unfinished=True)) == findings(Outcome(change, 1.3)) == []
    proof = Proof(speedup=Estimate(1.3, 1.2, 1.4), data="identical")
    (finding,) = findings(Outcome(change, 1.3, proven=(change, proof)))
    assert (finding.proof, finding.what_if) == (proof, None)


def test_more_cores_and_a_cache_follow_the_work_that_they_would_hide():
    tunables = [tunable("processes"), tunable("cache", to=True)]
    found = evidence(profile(stage(cpu=1e-3, gil=1.0), tunables=tunables))
    assert causes(found) == ["slow-code", "serial-stage", "repeated-work"]


@pytest.mark.parametrize(("part", "first"), [(0.9, "invariant-work"), (0.3, "allocator")])
def test_page_faults_follow_a_call_only_if_that_accounts_for_most_of_them(part, first):
    faulting = stage(cpu=1e-3, gil=0.05, system_seconds=0.8e-3, page_faults_per_record=400.0)
    faulting = replace(faulting, lines=[replace(faulting.lines[0], share=part)])
    same = call(has_same_inputs=True, has_same_result=True)
    assert causes(evidence(profile(faulting), calls=[same]))[0] == first


def test_a_buffer_that_workers_fill_is_found_without_a_stage_of_its_own():
    stages = stage(**DECODE, **IN_WORKERS), stage("collate", "batch", cpu=1e-5)
    found = profile(*stages, workers=4, records_before_first_item=8000)
    assert causes(evidence(found, result={"epoch_restart_seconds": 2.0}))[0] == "shuffle-fill"


def test_a_librarys_own_python_is_slow_code_and_its_switch_is_tried():
    formatting = replace(stage("format", "transform", cpu=1e-2, gil=1.0), lines=[])
    found = profile(formatting, tunables=[tunable("library-switch", "with_format", to="numpy")])
    first = ranked(candidates_in(evidence(found), is_tuning=True))[0]
    assert (first.cause, first.changes[0].settings) == ("slow-code", {"with_format": "numpy"})
    assert "give arrays" in first.advice
    unswitched = ranked(candidates_in(evidence(profile(formatting)), is_tuning=True))[0]
    assert (unswitched.cause, unswitched.advice[:17]) == ("slow-code", "Store the records")


@pytest.mark.parametrize(("gil", "is_found"), [(None, False), (1.0, True)])
def test_a_shuffles_own_cost_can_be_moved_only_if_it_is_the_users_code(gil, is_found):
    stages = stage(cpu=1e-6), stage("shuffle", "shuffle", cpu=1e-4, gil=gil)
    found = profile(*stages, records_before_first_item=8000)
    seen = evidence(found, result={"epoch_restart_seconds": 8.0})
    assert ("shuffle-fill" in causes(seen)) == is_found


@pytest.mark.parametrize(
    ("callee", "cause"),
    [("scipy.csr_matrix", "per-record-work"), ("pandas.DataFrame", "slow-code")],
)
def test_indexing_one_record_of_a_store_that_takes_batches_is_per_record_work(callee, cause):
    indexing = call(callee=f"{callee}.__getitem__", operands=(callee, "int"), result_bytes=400.0)
    assert causes(evidence(profile(stage(cpu=1e-4, gil=1.0)), calls=[indexing]))[0] == cause


def test_uneven_tasks_beside_a_costly_hand_over_are_no_straggler():
    stages = stage(cpu=2e-3, **IN_WORKERS), stage("send", "hand-over", cpu=1e-2, **IN_WORKERS)
    tasks = [0.002] * 44 + [0.014] * 6
    found = evidence(profile(*stages, workers=4, task_seconds=tasks, idle_share=0.8))
    assert causes(found) == ["worker-transfer"]


def test_efficient_work_is_not_called_slow_code():
    assert causes(evidence(profile(stage(**DECODE, **POOL)))) == []


def test_native_work_that_makes_next_to_nothing_is_slow_code():
    assert causes(evidence(profile(stage(**DECODE, **POOL)), record_bytes=64)) == ["slow-code"]


def test_the_larger_of_two_faults_comes_first():
    def order(cpu, blocked):
        stages = stage("a", cpu=cpu, gil=1.0), stage("b", blocked=blocked)
        return causes(evidence(profile(*stages)))[:2]

    assert order(2e-3, 1e-3) == ["slow-code", "blocking-io"]
    assert order(1e-3, 2e-3) == ["blocking-io", "slow-code"]


def test_a_stage_that_many_threads_share_is_not_the_bottleneck():
    waiting = stage("get", blocked=1e-2, runs_in="threads", parallelism=64)
    assert causes(evidence(profile(waiting, stage(cpu=1e-3, gil=1.0))))[0] == "slow-code"


def test_overlap_does_not_lead_where_loading_takes_far_longer_than_the_step():
    found = evidence(profile(stage(blocked=5e-3)), result=stepped(0.01, 5 / 6))
    assert causes(found)[0] == "blocking-io"


def test_a_quota_that_does_not_bind_is_no_cause():
    machine = replace(MACHINE, visible_cores=64, quota_cores=4.0)
    assert "cpu-limit" not in causes(
        evidence(profile(stage(**DECODE), runnable_threads=1.0), machine=machine)
    )


def test_a_step_that_is_fed_gets_no_tuning_but_hears_of_wrong_data():
    fed = {"found": profile(stage(blocked=5e-3), workers=2), "result": stepped(1.0, 0.01)}
    assert diagnose_unproven(evidence(**fed)).findings == []
    (finding,) = diagnose_unproven(evidence(**fed, copies=2.0)).findings
    assert finding.cause == "duplicate-records"


def test_a_watched_stall_has_a_finding_and_no_gain_that_was_not_measured():
    busy = profile(stage(**DECODE, **IN_WORKERS), workers=4)
    (finding,) = diagnose_unproven(evidence(busy, result=stepped(0.001, 0.6))).findings
    assert (finding.cause, finding.where) == ("slow-code", "a.py:7")
    assert (finding.proof, finding.what_if, finding.most_speedup) == (None, None, None)


@pytest.mark.parametrize(
    ("cpu", "stall_share", "stands"), [(2e-4, 0.7, False), (1e-3, 0.1, False), (1e-3, 0.7, True)]
)
def test_a_hand_over_without_a_gain_has_to_be_most_of_what_the_step_waits_for(
    cpu, stall_share, stands
):
    stages = stage(**DECODE, **IN_WORKERS), stage("out", "hand-over", cpu=cpu)
    found = profile(*stages, workers=4, tunables=[tunable("processes", now=4)])
    seen = evidence(found, result=stepped(0.001, stall_share))
    (candidate,) = candidates_in(seen, is_tuning=True)
    assert candidate.cause == "worker-transfer"
    refuted = {candidate.cause: Outcome(is_refuted=True)}
    assert bool(after_experiments([candidate], seen, refuted, [])) == stands


@pytest.mark.parametrize(("quota", "first"), [(4.0, -1), (2.0, 2)])
def test_a_frameworks_own_choice_of_threads_is_tried_first_unless_there_is_a_quota(quota, first):
    tunables = [tunable("threads", "calls", 1), tunable("tuned-threads", "calls", None, to=-1)]
    machine = replace(MACHINE, usable_cores=quota)
    found = evidence(profile(stage(**DECODE), tunables=tunables), machine=machine)
    (candidate,) = candidates_in(found, is_tuning=True)
    assert candidate.changes[0].settings == {"calls": first}


def test_stage_times_that_exceed_the_pipelines_own_cpu_are_called_out():
    found = evidence(profile(stage(cpu=1e-3)))
    assert disturbance(found.profile, found.result) is None
    assert "2.0x the CPU" in disturbance(profile(stage(cpu=2e-3)), found.result)


def test_restarts_leave_the_slow_line_its_share_of_the_lost_time():
    """An epoch of 2.6 s loses 1.4 s to its restart, and 0.6 s to the line."""
    slow = stage(cpu=3e-3, gil=1.0, runs_in="processes")
    figures = {"epoch_records": 400, "stall_share": 2.0 / 2.6, "epoch_restart_seconds": 1.4}
    seen = evidence(profile(slow, workers=1, workers_restart=True), result=figures)
    seen = replace(seen, result=replace(seen.result, rate=Estimate(400 / 2.6, None, None)))
    found = ranked(candidates_in(seen, is_tuning=True))
    assert [each.cause for each in found][:2] == ["worker-restart", "slow-code"]
    assert found[0].share == pytest.approx(1.4 / 2.0)


@pytest.mark.parametrize(
    ("stall_share", "others"), [(0.51, []), (0.8, ["slow-code", "serial-stage"])]
)
def test_a_watched_loop_that_waits_only_at_restarts_has_no_fault_in_its_stages(stall_share, others):
    loop = WatchedLoop(kind="", where=None, pid=1, rank=None, items=80, epochs=2, restart_share=0.5)
    figures = {"epoch_records": 400, "epoch_restart_seconds": 0.6, "stall_share": stall_share}
    slow = profile(stage(cpu=3e-3, gil=1.0, runs_in="processes"), workers=1, workers_restart=True)
    found = diagnose_unproven(evidence(slow, result=figures | {"loop": loop})).findings
    assert [each.cause for each in found] == ["worker-restart", *others]


def test_the_arguments_of_one_call_are_one_edit_with_each_at_its_last_value():
    workers, kept = tunable("processes"), tunable("persistence", to=True)
    threads = Tunable("threads", "threads", 1, "g(..., threads={})")
    found = evidence(profile(stage(**DECODE)))
    change = fixes.change(found, workers, 1) + fixes.change(found, threads, 3)
    change += fixes.change(found, kept) + fixes.change(found, workers, 2)
    assert change.code == "f(..., processes=2, persistence=True)\ng(..., threads=3)"


def test_small_files_explain_only_the_reading_where_each_record_has_to_be_decoded_anyway():
    stages = profile(stage(cpu=1e-4), stage("decode", "transform", cpu=9e-4))
    for has_a_file_per_record in (True, False):
        found = evidence(
            stages, dataset=dataset(files=10_000), has_a_file_per_record=has_a_file_per_record
        )
        causes = [each.cause for each in candidates_in(found, is_tuning=True)]
        assert ("small-files" in causes) != has_a_file_per_record


@pytest.mark.parametrize(("shards", "counts"), [(1, []), (3, [3]), (12, [2, 4, 8, 12])])
def test_no_more_workers_are_tried_than_can_have_work(shards, counts):
    workers = replace(tunable("processes"), most=shards)
    seen = evidence(profile(stage(blocked=1e-2, cpu=1e-5), tunables=[workers]))
    found = [each for fix in fixes.more_in_flight(seen, 1) for each in fix.changes]
    assert [each.settings["processes"] for each in found] == counts

"""What is compared with what, and what the report makes of it, on planted rates."""

import re
from dataclasses import replace

import psutil
import pytest

from feedrate.agent.case import Process
from feedrate.api.report import render
from feedrate.microbench.paired_rounds import estimate
from feedrate.microbench.transfer import transfer_benchmark, transfer_plan
from feedrate.model.transfer import Transfer
from tests.report.stored import stored

RUN = stored("transfer")


def planted(path, way, allocator, gigabytes, device="cpu"):
    like, rates = RUN.results[0], [each * 1e9 for each in gigabytes]
    given = {"framework": "torch", "path": path, "direction": way, "allocator": allocator}
    return replace(
        like,
        name=f"{path} {way} {allocator}",
        settings=like.settings | given | {"device": device},
        rate=estimate(rates),
        trials=[replace(like.trials[0], rate=rate) for rate in rates],
        transfer=Transfer(
            call=f"{path}()", size_bytes=1, latency_seconds=1.0, allocator_line=f"USE={allocator}"
        ),
        warnings=[],
    )


def answer(*results):
    run = replace(RUN, results=results, comparisons=transfer_benchmark.comparisons(results, []))
    return re.sub(r"\s+", " ", render(run, "text").decode())


def test_allocators_are_compared_round_by_round_and_each_keeps_its_own_wide_interval():
    results = [
        planted("copy", "to-python", "tcmalloc", [2, 8, 4, 100]),
        planted("copy", "to-python", "glibc", [1, 4, 2]),
    ]
    (found,) = transfer_benchmark.comparisons(results, [{each.name for each in results}])
    assert (found.unit, found.design, found.pairs, found.verdict) == (
        "bytes",
        "slices",
        3,
        "faster",
    )
    assert (found.speedup.value, found.speedup.high) == pytest.approx((2, 2.06), abs=0.01)
    assert (found.baseline_rate.value, found.baseline_rate.high > 8e9) == (pytest.approx(2e9), True)


def test_the_report_leads_with_the_fastest_copy_each_way_and_says_if_its_lead_is_unclear():
    page = answer(
        planted("slow", "to-python", "glibc", [1, 1, 1]),
        planted("quick", "to-python", "glibc", [5, 5, 5]),
        planted("slow", "from-python", "glibc", [3, 3, 3]),
        planted("quick", "from-python", "glibc", [2.9, 2.9, 2.9]),
    )
    assert page.startswith(
        "The fastest copy runs at 5,000 MB/s to Python, and 3,000 MB/s from Python. "
        "To: torch quick under glibc: quick() 4,850-5,160 MB/s. "
        "From: torch slow under glibc: slow() 2,910-3,100 MB/s; no clear lead over 1 other. "
    )


@pytest.mark.parametrize(
    ("allocators", "rows"),
    [
        (["glibc", "tcmalloc"], 5),
        (["glibc", "glibc-hugepages"], 5),
        (["glibc-hugepages", "glibc"], 6),
    ],
)
def test_a_path_takes_a_line_of_its_own_only_where_80_columns_need_it(allocators, rows):
    results = [
        planted(path, way, allocator, [10, 10, 10])
        for path in ("eager", "in-process-server")
        for allocator in allocators
        for way in ("to-python", "from-python")
    ]
    page = render(replace(RUN, results=results, comparisons=[]), "text").decode()
    table = page.split("faults\n")[1].split("\n\n")[0].splitlines()
    assert len(table) == rows
    assert max(map(len, table)) <= 80
    assert len({line.index("10,000") for line in table if "10,000" in line}) == 1


def test_the_change_that_is_advised_is_the_surest_and_not_the_luckiest():
    page = answer(
        planted("copy", "to-python", "glibc", [1, 1, 1]),
        planted("copy", "to-python", "tcmalloc", [3, 6, 5]),
        planted("copy", "to-python", "jemalloc", [3, 3, 3]),
    )
    assert "helps most is jemalloc. It makes torch copy to-python 3.00x as fast" in page
    assert ("USE=jemalloc" in page, "USE=tcmalloc" in page) == (True, False)


@pytest.mark.parametrize("gigabytes", [[1.05, 1.05, 1.05], [1, 2, 4], [9]])
def test_a_gain_that_is_small_or_within_the_noise_is_not_advised(gigabytes):
    page = answer(
        planted("copy", "to-python", "glibc", [1, 1, 1]),
        planted("copy", "to-python", "tcmalloc", gigabytes),
    )
    assert ("No clear gain from tcmalloc" in page, "USE=" in page) == (True, False)


def test_on_a_gpu_the_greater_of_pinning_and_an_allocator_comes_first():
    page = answer(
        planted("pageable", "to-python", "glibc", [1, 1, 1], "cuda"),
        planted("pageable", "to-python", "tcmalloc", [2, 2, 2], "cuda"),
        planted("pinned", "to-python", "glibc", [30, 30, 30], "cuda"),
    )
    assert re.search(
        r"most is pinned memory\. .* 30\.0x .* pinned\(\) Another .* is tcmalloc", page
    )


@pytest.mark.parametrize(
    ("device", "path", "free_bytes", "groups"),
    [
        ("cpu", "copy", 20e9, [(2, True)]),
        ("cpu", "copy", 10e9, [(1, True)] * 2),
        ("cpu", "copy", 7e9, [(1, False)] * 3),
        ("cpu", "view", 20e9, [(1, False), (2, False)]),
        ("cuda", "pageable", 20e9, [(1, True)] * 2),
    ],
)
def test_processes_are_alive_together_only_where_memory_and_the_device_allow(
    device, path, free_bytes, groups, monkeypatch
):
    memory = psutil.virtual_memory()._replace(available=free_bytes)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(transfer_plan, "memory_limit_bytes", lambda _: None)
    routes, names = transfer_plan.routes(device, ["torch"], [path]), ["glibc", "tcmalloc"]
    plan = transfer_plan.Plan(routes, ["to-python"], [1000], "int8", names, 0, False, Process())
    found = plan.groups(plan.cases())
    assert [(len(each.cases), each.reference is not None) for each in found] == groups

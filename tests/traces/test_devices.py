"""The stall share beside an accelerator. Times are in microseconds, and a step takes 100."""

import json
import random

import pytest

from feedrate.api.trace import trace
from feedrate.report.views import trace as view
from feedrate.traces import events as sorting
from feedrate.traces import xplane
from tests.traces.test_reading import complete
from tests.traces.test_stalls import GET_NEXT, LOADER, numbered

STARTS = range(0, 500, 100)
GPU_LABEL = {"ph": "M", "name": "process_labels", "pid": 0, "args": {"labels": "GPU 0"}}
NCCL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


@pytest.fixture
def summarised(tmp_path):
    def summarise(*events, **head):
        (tmp_path / "t.json").write_text(json.dumps({**head, "traceEvents": events}))
        return trace(tmp_path / "t.json").trace

    return summarise


def loop(wait=60, pid=1):
    """Each step begins with its wait."""
    steps = [complete(f"ProfilerStep#{ts}", ts, 100, pid=pid) for ts in STARTS]
    return steps + [complete(LOADER, ts, wait, pid=pid) for ts in STARTS]


def on_gpu(offset, dur, name="gemm", cat="kernel", stream=7, gpu=0, starts=STARTS):
    return [complete(name, ts + offset, dur, stream, f"gpu {gpu}", cat=cat) for ts in starts]


def calls(offset, name="cudaLaunchKernel", starts=STARTS):
    return [complete(name, ts + offset, 1, cat="cuda_runtime") for ts in starts]


# It runs on for 20 into the next step's wait of 60.
WORK = on_gpu(60, 60)


@pytest.mark.parametrize(
    ("events", "share"),
    [
        (WORK + calls(60), 0.4),
        (on_gpu(60, 100), 0.0),
        (on_gpu(60, 30), 0.6),
        (WORK + on_gpu(70, 45, stream=8) + on_gpu(110, 20, stream=9), 0.3),
        (WORK + on_gpu(60, 70, gpu=1), 0.3),
        (WORK + on_gpu(120, 5, cat="gpu_memcpy") + on_gpu(125, 5, cat="gpu_memset"), 0.3),
        (on_gpu(60, 60, cat="Kernel", stream="stream 7"), 0.4),
        (WORK + on_gpu(60, 100, "forward", "gpu_user_annotation"), 0.4),
        (WORK + on_gpu(60, 100, "Stream Wait Event", "cuda_sync"), 0.4),
        (WORK + on_gpu(70, 45, NCCL, stream=8), 0.4),
        (WORK + calls(10, "cudaEventQuery"), 0.4),
    ],
)
def test_the_share_is_the_waiting_in_which_no_device_worked(summarised, events, share):
    summary = summarised(*loop(), *events)
    assert (summary.stall_share, summary.upper_bound) == (share, None)
    assert summary.verdict == ("input-bound" if share else "not-input-bound")
    assert [(each.steps, each.host_wait_share) for each in summary.consumers] == [(4, 0.6)]


@pytest.mark.parametrize(
    ("starts", "steps"), [(STARTS[2:], 2), (STARTS[:2], 2), ([-100, *STARTS], 5)]
)
def test_a_device_is_not_idle_before_its_first_kernel_or_after_its_last(summarised, starts, steps):
    work = on_gpu(60, 100, starts=starts)
    (consumer,) = summarised(*loop(), *work).consumers
    assert (consumer.steps, consumer.upper_bound, consumer.stall_share) == (steps, None, 0)


@pytest.mark.parametrize(
    ("events", "least", "verdict"),
    [
        (on_gpu(120, 10, NCCL, stream=8), 0.3, "input-bound"),
        (on_gpu(120, 40, NCCL, stream=8), 0.0, "unknown"),
        (calls(30) + on_gpu(131, 29, "decode_jpeg"), 0.11, "input-bound"),
    ],
)
def test_collectives_and_the_loaders_own_kernels_hide_no_wait(summarised, events, least, verdict):
    summary = summarised(*loop(), *WORK, *events)
    assert (summary.stall_share, summary.consumers[0].least_stall_share) == (0.4, least)
    assert summary.verdict == verdict
    assert "collectives" in summary.upper_bound


@pytest.mark.parametrize(
    ("events", "why"),
    [
        (calls(60), "no kernels"),
        (calls(60, "urEnqueue") + on_gpu(60, 60, "forward", "gpu_user_annotation"), "no kernels"),
        ([GPU_LABEL], "no kernels"),
        (on_gpu(10**6, 60), "no whole step"),
        (on_gpu(60, 30, starts=[400]), "no whole step"),
        (WORK + loop(pid=2), "several loops"),
        (calls(70) + on_gpu(20, 30), "clock"),
        (calls(60) + on_gpu(90, 30) + calls(95, "cudaDeviceSynchronize", [400]), "clock"),
    ],
)
def test_a_device_that_cannot_be_seen_leaves_an_upper_bound(summarised, events, why):
    summary = summarised(*loop(), *events)
    assert (summary.stall_share, summary.verdict) == (0.6, "unknown")
    assert summary.consumers[0].host_wait_share is None
    assert why in summary.upper_bound


def test_a_low_upper_bound_is_a_verdict_and_a_cpu_needs_none(summarised):
    low = summarised(*loop(wait=2), deviceProperties=[{"id": 0, "name": "A100"}])
    assert (low.verdict, "no kernels" in low.upper_bound) == ("not-input-bound", True)
    cpu = summarised(*loop(), deviceProperties=[])
    assert (cpu.stall_share, cpu.verdict, cpu.upper_bound) == (0.6, "input-bound", None)


def test_a_lost_event_may_have_been_a_kernel(summarised):
    summary = summarised(*loop(), *WORK, {**WORK[2], "dur": "?"})
    assert (summary.stall_share, summary.verdict) == (0.4, "unknown")
    assert "missing" in summary.upper_bound


def test_kernels_with_endless_names_are_still_work(summarised, monkeypatch):
    monkeypatch.setattr(sorting, "NAMES_BYTES", 0)
    work = [{**each, "name": f"triton_{each['ts']}"} for each in WORK]
    assert summarised(*loop(), *work).stall_share == 0.4


def test_the_report_says_which_clock_it_read(tmp_path):
    def said(*events):
        (tmp_path / "t.json").write_text(json.dumps([*loop(), *events]))
        document = view.document(trace(tmp_path / "t.json"))
        return " ".join([document.headline, *document.remarks])

    assert said(*WORK).startswith("Input-bound: 40.0% of")
    assert "The host waits for 60.0%" in said(*WORK)
    assert said(*calls(60)).startswith("May be input-bound: at most 60.0% of")
    assert "Profile the device too" in said(*calls(60))
    assert "It is at least 30.0%" in said(*WORK, *on_gpu(120, 10, NCCL))


def write_xplane(path, device, lines):
    """Beside a host that waits for 60 in each 100. A line's events are (name, offset, length)."""
    content = []
    for name, of_plane in {"/host:CPU": {"python": [(GET_NEXT, 0, 60)]}, device: lines}.items():
        plane, written = xplane.Plane(name=name.encode()), []
        for line_name, spans in of_plane.items():
            # Each line counts from a moment of its own.
            zero_us = 1000 * len(written) + len(name)
            line = xplane.Line(name=line_name.encode(), timestamp_ns=10**9 - 1000 * zero_us)
            for op, offset, length in spans:
                key = len(plane.event_metadata) + 1
                plane.event_metadata.add(key=key).value.name = op.encode()
                for ts in STARTS:
                    offset_ps = (zero_us + ts + offset) * 10**6
                    line.events.add(
                        metadata_id=key, offset_ps=offset_ps, duration_ps=length * 10**6
                    )
            written.append(line.SerializeToString())
        content.append(plane.SerializeToString() + xplane._repeated(xplane.PLANE_LINES, written))
    path.write_bytes(xplane._repeated(xplane.SPACE_PLANES, content))


DERIVED = {"Steps": [("1", 60, 100)], "XLA Modules": [("jit_step", 60, 100)]}
STREAMS = {
    "Stream #13(Compute)": [("fusion", 60, 50)],
    "Stream #14(MemcpyH2D)": [("MemcpyH2D", 100, 20)],
    "XLA Ops": [("fusion", 60, 100)],
}
TPU_OPS = {"XLA Ops": [("while.3", 60, 100), ("fusion.1", 60, 60), ("infeed.2", 120, 40)]}


@pytest.mark.parametrize(("device", "lines"), [("GPU", STREAMS), ("TPU", TPU_OPS)])
def test_only_an_xplanes_lines_of_work_count_also_once_converted(tmp_path, device, lines):
    write_xplane(tmp_path / "a.xplane.pb", f"/device:{device}:0", DERIVED | lines)
    first = trace(tmp_path / "a.xplane.pb", converted=tmp_path / "t.json").trace
    for summary in (first, trace(tmp_path / "t.json").trace):
        assert (summary.stall_share, summary.upper_bound) == (pytest.approx(0.4), None)


def test_each_host_has_its_own_devices(tmp_path):
    write_xplane(tmp_path / "a.xplane.pb", "/device:GPU:0", STREAMS)
    write_xplane(tmp_path / "b.xplane.pb", "/device:GPU:0", {"Stream #1": [("fusion", 60, 100)]})
    shares = {each.name: each.stall_share for each in trace(tmp_path).trace.consumers}
    assert shares == {"a /host:CPU": 0.4, "b /host:CPU": 0.0}


@pytest.mark.parametrize("form", ["profiler steps", "numbered steps", "no steps"])
def test_any_overlap_of_intervals_gives_what_counting_moments_gives(summarised, monkeypatch, form):
    monkeypatch.setattr(sorting, "RUN_ROWS", 7)
    chance = random.Random(form)

    def spans(count, longest):
        return [(chance.randrange(200), chance.randint(1, longest)) for _ in range(count)]

    def moments(spans):
        return {us for ts, dur in spans for us in range(ts, ts + dur)}

    for _ in range(40):
        steps, waits = [(0, 10), *spans(5, 40)], [(0, 5), (150, 5), *spans(6, 25)]
        # The first and the last put every step inside the device's window.
        work, collectives = [(-5, 1), (300, 1), *spans(8, 20)], spans(3, 20)
        events = [complete("k", *each, chance.randrange(3), 0, cat="kernel") for each in work]
        events += [complete(NCCL, *each, 9, 0, cat="kernel") for each in collectives]
        events += [complete(GET_NEXT if "numbered" in form else LOADER, *each) for each in waits]
        if form == "profiler steps":
            events += [complete("ProfilerStep#1", *each) for each in steps]
            whole = moments(steps)
        elif form == "numbered steps":
            events += [numbered(*each) for each in steps]
            waits = [each for each in waits if each[0] <= max(moments(steps))]
            whole = moments(steps + waits)
        else:
            first_end = 1
            for ts, dur in sorted(waits):
                first_end = max(first_end, ts + dur) if ts < first_end else first_end
            whole = set(range(first_end, max(moments(waits)) + 1))
        chance.shuffle(events)
        (consumer,) = summarised(*events).consumers
        idle = moments(waits) & whole - moments(work)
        assert consumer.stall_share == len(idle) / len(whole)
        least = len(idle - moments(collectives)) / len(whole)
        if consumer.upper_bound:
            assert consumer.least_stall_share == least
        else:
            assert consumer.stall_share - least <= 0.01

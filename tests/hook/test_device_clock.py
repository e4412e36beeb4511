"""The device's idle time, from a stand-in for `torch.cuda` that queues its work on a fake clock."""

import contextlib
import sys
import threading

import pytest

import feedrate
from feedrate.agent.hook import entry, watched_loader
from feedrate.api.report import render
from tests.timing.fakes import FakeTime


class Cuda:
    """Tensors are on device 1, which is not the current one. It is its own only stream."""

    def __init__(self, time):
        self.time, self.free_at, self.busy_seconds = time, 0.0, 0.0
        self.events, self.used, self.is_capturing, self.records_left = 0, {1}, False, 10**9
        self.current, self.queries = 0, 0

    def launch(self, seconds):
        self.free_at = max(self.free_at, self.time.now()) + seconds
        self.busy_seconds += seconds

    def catch_up(self):
        self.time.sleep(max(self.free_at - self.time.now(), 0.0))

    def is_initialized(self):
        return bool(self.used)

    def device_count(self):
        return 2

    def current_device(self):
        return self.current

    @contextlib.contextmanager
    def device(self, number):
        before, self.current = self.current, number
        yield
        self.current = before

    def memory_reserved(self, device):
        return 2**20 * (device in self.used)

    def is_current_stream_capturing(self):
        return self.is_capturing and self.current == 1

    def current_stream(self, device=None):
        assert device == 1
        return self

    def Event(self, enable_timing=False):
        assert enable_timing
        self.events += 1
        return Event(self)


class Event:
    def __init__(self, cuda):
        self.cuda, self.at = cuda, None

    def record(self, stream=None):
        assert not self.cuda.is_capturing
        stream.records_left -= 1
        if stream.records_left < 0:
            raise RuntimeError("CUDA error")
        self.at = max(stream.free_at, stream.time.now())

    def query(self):
        assert (self.cuda.is_capturing, self.cuda.current) == (False, 1)
        self.cuda.queries += 1
        return self.at <= self.cuda.time.now()

    def elapsed_time(self, end_event):
        assert end_event.query()
        return 1000 * (end_event.at - self.at)


@pytest.fixture
def cuda(monkeypatch):
    found = Cuda(FakeTime())
    monkeypatch.setattr(watched_loader, "perf_counter", found.time.now)
    monkeypatch.setitem(sys.modules, "torch.cuda", found)
    return found


def train(cuda, wait, restart=0.0, sync_every=10, captured=()):
    """The run, and the share of the time in which the device was idle."""

    class Loader:
        def __iter__(self):
            cuda.time.sleep(restart)
            return (cuda.time.sleep(wait) for _ in range(205))

    loader, began = feedrate.watch(Loader(), quiet=True), cuda.time.now() + restart
    for _ in range(4):
        for step, _ in enumerate(loader, 1):
            cuda.is_capturing = step in captured
            cuda.launch(0.02)
            if step % sync_every == 0:
                cuda.catch_up()
    return loader.run, 1 - cuda.busy_seconds / (cuda.free_at - began)


@pytest.mark.parametrize("restart", [0.0, 0.05, 1.0])
@pytest.mark.parametrize(("wait", "sync_every"), [(0.012, 10), (0.012, 1), (0.05, 10), (0.005, 50)])
def test_the_stall_share_is_the_devices_idle_time(cuda, wait, sync_every, restart):
    run, idle_share = train(cuda, wait, restart, sync_every)
    assert run.diagnosis.stall_share == pytest.approx(idle_share, abs=0.015)
    assert run.diagnosis.upper_bound is None
    assert cuda.events <= 2 * (sync_every + 3)
    assert "upper bound" not in render(run, "text").decode()


def test_nothing_is_recorded_or_read_while_a_graph_is_captured(cuda):
    run, idle_share = train(cuda, 0.012, captured={3})
    assert run.diagnosis.upper_bound is None
    assert run.diagnosis.stall_share == pytest.approx(idle_share, abs=0.015)


@pytest.mark.parametrize(
    ("state", "sync_every"),
    [({"records_left": 0}, 10), ({"records_left": 101}, 10), ({"used": {0, 1}}, 10), ({}, 1000)],
    ids=["no events", "a later fault", "two devices", "a queue without end"],
)
def test_a_device_that_cannot_be_timed_leaves_an_upper_bound(cuda, state, sync_every):
    vars(cuda).update(state)
    run, idle_share = train(cuda, 0.002, sync_every=sync_every)
    found = run.diagnosis
    assert (found.verdict, found.upper_bound[:4]) == ("unknown", "CUDA")
    assert found.stall_share > idle_share
    assert not [note for note in found.notes if "hook" in note]


def test_cuda_is_not_touched_before_the_script_has_started_it(cuda):
    cuda.used = set()
    train(cuda, 0.012)
    assert cuda.events == 0


def test_a_loader_that_moves_to_another_thread_makes_no_more_calls(cuda):
    watched, begin = entry.watch_iterable(range(3))
    cursor = begin(lambda: iter(range(3)))
    next(cursor), next(cursor)
    queries = cuda.queries
    thread = threading.Thread(target=next, args=[cursor])
    thread.start()
    thread.join()
    assert watched.loop.all_items == 3
    assert cuda.queries == queries > 0
    watched.stop()

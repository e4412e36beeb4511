"""A queue that stands in for a CUDA stream: work is accepted at once, and done in its turn."""

import json
import time
from pathlib import Path

import torch

LAUNCH = "cudaLaunchKernel"


class StandIn:
    """Answers for torch.cuda's events and synchronising. The tensors stay on the CPU."""

    name = "cpu"

    def __init__(self):
        self.busy_until = 0.0
        self.kernel_ms = 0.0
        torch.cuda.is_initialized = lambda: True
        torch.cuda.is_current_stream_capturing = lambda: False
        torch.cuda.current_device = lambda: 0
        torch.cuda.device_count = lambda: 1
        torch.cuda.memory_reserved = lambda device=None: 1
        torch.cuda.manual_seed_all = lambda seed: None
        torch.cuda.current_stream = lambda device=None: self
        torch.cuda.synchronize = lambda device=None: self.synchronize()
        torch.cuda.Event = lambda **_: Event(self)

    def free_at(self):
        return max(self.busy_until, time.perf_counter())

    def work(self, ms):
        with torch.profiler.record_function(LAUNCH):
            self.busy_until, self.kernel_ms = self.free_at() + ms / 1000, ms

    def synchronize(self):
        sleep_until(self.busy_until)

    def export(self, profiler, path):
        """The profiler's own file, with a kernel for each launch."""
        profiler.export_chrome_trace(path)
        trace = json.loads(Path(path).read_text())
        events, end_us = trace["traceEvents"], 0.0
        kernel = {"ph": "X", "cat": "kernel", "name": "spin", "pid": 0, "tid": 7}
        for launch_us in sorted(each["ts"] for each in events if each.get("name") == LAUNCH):
            start_us = max(launch_us, end_us)
            end_us = start_us + 1000 * self.kernel_ms
            events.append({**kernel, "ts": start_us, "dur": end_us - start_us})
        Path(path).write_text(json.dumps(trace))


class Event:
    def __init__(self, device):
        self.device, self.seconds = device, 0.0

    def record(self, stream=None):
        self.seconds = self.device.free_at()

    def query(self):
        return self.seconds <= time.perf_counter()

    def synchronize(self):
        sleep_until(self.seconds)

    def elapsed_time(self, end):
        if not (self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return 1000 * (end.seconds - self.seconds)


def sleep_until(seconds):
    time.sleep(max(0.0, seconds - time.perf_counter()))

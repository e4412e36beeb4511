"""A seeded training job with a stopwatch, for check_gpu.py. It needs only PyTorch."""

import argparse
import hashlib
import itertools
import json
import os
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset

BATCH_SIZE = 2
FEATURES = 32
# The stopwatch starts after these, so that workers have started and the first kernels have loaded.
WARM_UP_STEPS = 40


class Gpu:
    name = "cuda"

    def __init__(self, cycles_per_ms):
        self.cycles_per_ms = cycles_per_ms

    def work(self, ms):
        """One kernel that spins, and so lasts about as long on any card."""
        torch.cuda._sleep(int(ms * self.cycles_per_ms))

    def synchronize(self):
        torch.cuda.synchronize()

    def export(self, profiler, path):
        profiler.export_chrome_trace(path)


class Records(Dataset):
    def __init__(self, batch_ms, batch_mb):
        self.seconds = batch_ms / 1000 / BATCH_SIZE
        self.width = max(FEATURES, batch_mb * 10**6 // 4 // BATCH_SIZE)

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.full((self.width,), index % 997 / 997)


def describe_gpu():
    if not torch.cuda.is_available():
        build = "has CUDA, but finds no GPU" if torch.version.cuda else "is built without CUDA"
        sys.exit(f"PyTorch {torch.__version__} in {sys.executable} {build}.")
    cycles = 10**9
    # The first round brings the card up to its working clock.
    for _ in range(2):
        began = time.perf_counter()
        torch.cuda._sleep(cycles)
        torch.cuda.synchronize()
        ms = 1000 * (time.perf_counter() - began)
    name = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    return {"name": name, "cycles_per_ms": cycles / ms}


def train(options, device, after_step=lambda: None):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(FEATURES, 16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 1)]
    model = torch.nn.Sequential(*layers).to(device.name)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    records = Records(options.load_ms, options.batch_mb)
    loader = DataLoader(records, shuffle=True, **{"batch_size": BATCH_SIZE, **options.settings})
    batches = itertools.repeat(next(iter(loader))) if options.free_data else loader
    began = asked = waited = 0.0
    for step, batch in enumerate(batches, start=1):
        waited += time.perf_counter() - asked
        # A blocking copy would wait for the device in every step.
        inputs = batch.to(device.name, non_blocking=True)[:, :FEATURES]
        device.work(options.device_ms)
        optimizer.zero_grad()
        (model(inputs) - inputs[:, :1]).square().mean().backward()
        optimizer.step()
        if step % options.sync_every == 0 or step in (WARM_UP_STEPS, options.steps):
            device.synchronize()
        if step == WARM_UP_STEPS:
            began, waited = time.perf_counter(), 0.0
        asked = time.perf_counter()
        after_step()
        if step == options.steps:
            break
    weights = [each.tolist() for each in model.parameters()]
    return {
        "step_seconds": (asked - began) / (options.steps - WARM_UP_STEPS),
        "share_in_next": waited / (asked - began),
        "weights": hashlib.sha256(repr(weights).encode()).hexdigest()[:12],
    }


def profile(options, device):
    active = options.steps - WARM_UP_STEPS
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=WARM_UP_STEPS, active=active, repeat=1),
        on_trace_ready=lambda profiler: device.export(profiler, options.profile),
    ) as profiler:
        return train(options, device, profiler.step)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--result", type=Path, required=True)
    parser.add_argument("--describe-gpu", action="store_true")
    parser.add_argument("--cycles-per-ms", type=float, help="without it, the stand-in is used")
    parser.add_argument("--load-ms", type=float, default=0)
    parser.add_argument("--device-ms", type=float, default=0)
    parser.add_argument("--batch-mb", type=int, default=0)
    parser.add_argument("--sync-every", type=int, default=1)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--settings", type=json.loads, default={}, help="for the DataLoader")
    parser.add_argument("--free-data", action="store_true", help="repeat one batch")
    parser.add_argument("--profile", help="where to save a Chrome trace")
    options = parser.parse_args()
    # cuBLAS repeats its results bit for bit only with a fixed workspace.
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.set_num_threads(1)
    if options.describe_gpu:
        result = describe_gpu()
    else:
        from stand_in import StandIn

        device = Gpu(options.cycles_per_ms) if options.cycles_per_ms else StandIn()
        result = profile(options, device) if options.profile else train(options, device)
    options.result.write_text(json.dumps(result))


if __name__ == "__main__":
    main()

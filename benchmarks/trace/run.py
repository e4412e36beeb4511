"""Peak memory and time of `feedrate trace` on large files whose right answers are known."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from feedrate.traces import xplane as messages

MOST_MB = 500
STEP_US, WAIT_US, OPS = 10_000, 2_500, 500
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def event(name, ts, dur, more=""):
    return f'{{"ph":"X","name":"{name}","pid":1,"tid":1,"ts":{ts},"dur":{dur}{more}}}'


def step_events(step, op):
    start = 1_700_000_000_000_000 + step * STEP_US
    ops = [op(step * OPS + n, start + WAIT_US + 10 * n) for n in range(OPS)]
    return [event(LOADER, start, WAIT_US), *ops, event(f"ProfilerStep#{step}", start, STEP_US)]


def write_chrome(path, size_bytes, op, shuffled):
    steps = list(range(size_bytes // len(",\n".join(step_events(0, op))) + 1))
    if shuffled:
        random.Random(0).shuffle(steps)
    with path.open("w") as file:
        file.write('{"traceEvents":[\n')
        file.writelines(",\n".join(step_events(step, op)) + ",\n" for step in steps)
        file.write('{"ph":"M","name":"process_name","pid":1,"args":{"name":"python"}}]}')
    return len(steps) * (OPS + 2)


def like_pytorch(path, size_bytes):
    stack = ";".join(f"torch/nn/modules/module.py({line}): _call_impl" for line in range(6))
    more = f',"cat":"cpu_op","args":{{"Input Dims":[[32,3,224,224],[]],"Call stack":"{stack}"}}'
    return write_chrome(path, size_bytes, lambda n, ts: event(f"op{n % 90}", ts, 8, more), False)


def hardest(path, size_bytes):
    """As many events as can be, out of order, and no two with the same name."""
    return write_chrome(path, size_bytes, lambda n, ts: event(f"op{n:09}", ts, 8), True)


def field(number, size):
    head = bytearray([number << 3 | 2])
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])


def xplane(path, size_bytes):
    """One plane with one line, which is the whole file. TensorFlow's events take 100 bytes."""
    stats = [{"metadata_id": 1 << 40}] * 9
    plane = messages.Plane(name=b"/host:CPU")
    for key, name in enumerate([b"IteratorGetNext", b"MatMul"], 1):
        plane.event_metadata.add(key=key).value.name = name

    def step_bytes(step):
        # Far from zero, so that every step's numbers take as many bytes.
        line, start_ps = messages.Line(), (1 << 57) + step * STEP_US * 10**6
        line.events.add(metadata_id=1, offset_ps=start_ps, duration_ps=WAIT_US * 10**6)
        for n in range(OPS):
            offset_ps = start_ps + (WAIT_US + 10 * n) * 10**6
            line.events.add(metadata_id=2, offset_ps=offset_ps, duration_ps=8 * 10**6, stats=stats)
        return line.SerializeToString()

    steps = size_bytes // len(step_bytes(0)) + 1
    line_size = steps * len(step_bytes(0))
    head = plane.SerializeToString() + field(messages.PLANE_LINES, line_size)
    with path.open("wb") as file:
        file.write(field(messages.SPACE_PLANES, len(head) + line_size) + head)
        file.writelines(map(step_bytes, range(steps)))
    return steps * (OPS + 1)


def check(write, size_bytes, folder):
    path, saved = folder / "trace", folder / "run.json"
    events = write(path, size_bytes)
    line = [sys.executable, "-m", "feedrate", "trace", path, "-o", saved]
    line += ["--trace", folder / "converted.json"] if write is xplane else []
    began = time.perf_counter()
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    assert status == 0
    summary = json.loads(saved.read_text())["trace"]
    assert (summary["events"], summary["stall_share"]) == (events, WAIT_US / STEP_US)
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(
        f"{'met   ' if peak_mb < MOST_MB else 'MISSED'}  {write.__name__}: "
        f"{path.stat().st_size / 1e6:,.0f} MB, {events:,} events: {peak_mb:.0f} MB of memory "
        f"(under {MOST_MB}), {usage.ru_utime + usage.ru_stime:.0f} s of CPU, {seconds:.0f} s",
        flush=True,
    )
    return peak_mb < MOST_MB


def main():
    writers = {write.__name__: write for write in (like_pytorch, hardest, xplane)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mb", type=int, default=1000, help="the size of each file")
    parser.add_argument("--only", choices=writers)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chosen = [writers[options.only]] if options.only else writers.values()
        met = [check(write, options.mb * 10**6, Path(folder)) for write in chosen]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())

"""A loop with a step of 2 ms, for `feedrate watch`. Prints its pace in and between sampled windows.

The hook opens and closes the windows as ever, but they are short and come in turns with gaps as
long, so that the machine's swings hit both. A window's opening and closing count as its own time.
"""

import argparse
import itertools
import json
import sys
import time

import torch

STEP_SECONDS = 0.002
WINDOW_SECONDS = 0.25


class Records(torch.utils.data.Dataset):
    def __len__(self):
        return 1 << 30

    def __getitem__(self, index):
        return torch.full((16,), float(sum(range(1000)))), index % 2


def repeated(work):
    """A step that always does the same work: as much as takes STEP_SECONDS of CPU time now."""
    for _ in range(100):  # the first calls are slow
        work()
    began, calls = time.thread_time(), 0
    while time.thread_time() < began + 100 * STEP_SECONDS:
        work()
        calls += 1
    return lambda: [work() for _ in range(round(calls / 100))]


def make_step(kind):
    if kind == "sleep":
        return lambda: time.sleep(STEP_SECONDS)
    if kind == "python":
        return repeated(lambda: sum(number * number for number in range(500)))
    # Small operations, each of which lets go of the GIL, as launching a kernel does.
    layer, inputs = torch.nn.Linear(64, 64), torch.ones(32, 64)
    return repeated(lambda: layer(inputs).relu().sum().backward())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("step", choices=["sleep", "python", "torch"])
    parser.add_argument("workers", type=int)
    parser.add_argument("windows", type=int)
    options = parser.parse_args()
    torch.set_num_threads(1)
    step = make_step(options.step)
    (hook,) = (module for name, module in sys.modules.items() if name.endswith(".hook.windows"))
    hook.SHARED.window_seconds = hook.FIRST_GAP_SECONDS = hook.LONGEST_GAP_SECONDS = WINDOW_SECONDS
    items = iter(torch.utils.data.DataLoader(Records(), 8, num_workers=options.workers))

    def turns():
        while True:
            asked, was_open = time.perf_counter(), bool(hook.SHARED.open)
            next(items)
            arrived, is_open = time.perf_counter(), bool(hook.SHARED.open)
            step()
            done = time.perf_counter()
            yield was_open or is_open, done - arrived, done - asked

    stretches = []
    # A gap comes first and last. The first window and the gap before it are the warm-up.
    for _, stretch in itertools.islice(
        itertools.groupby(turns(), key=lambda turn: turn[0]), 2, 2 * options.windows + 3
    ):
        _, steps, wholes = zip(*stretch, strict=True)
        stretches.append({"step": sum(steps) / len(steps), "loop": sum(wholes) / len(wholes)})
    print(json.dumps(stretches))


if __name__ == "__main__":
    main()

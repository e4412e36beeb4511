"""The work that both tools time. Run as a script, it is a pyperf benchmark."""

import os

STEPS = round(10_000 * float(os.environ.get("WORK", "1")))


def item():
    total = 0
    for number in range(STEPS):
        total += number * number
    return total


def source():
    while True:
        yield item()


if __name__ == "__main__":
    import pyperf

    pyperf.Runner().bench_func("item", item)

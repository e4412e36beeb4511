"""Functions from 1 us to 10 ms a call. Run as a script, it times one of them with pyperf."""

from time import perf_counter


def _adding(count):
    """Real work, whose time follows the machine's speed of the moment."""

    def add():
        return sum(range(count))

    return add


def _spinning(seconds):
    """Takes the same time at any speed, so that a difference is the harness's own."""

    def spin():
        end = perf_counter() + seconds
        while perf_counter() < end:
            pass

    return spin


# The sums are named for about what they take at 2.6 GHz.
_SIZES = {"1us": 1e-6, "10us": 1e-5, "100us": 1e-4, "1ms": 1e-3, "10ms": 1e-2}
FUNCTIONS = {
    **{f"spin_{name}": _spinning(seconds) for name, seconds in _SIZES.items()},
    **{f"sum_{name}": _adding(round(seconds / 16e-9)) for name, seconds in _SIZES.items()},
}
globals().update(FUNCTIONS)

if __name__ == "__main__":
    import pyperf

    runner = pyperf.Runner(add_cmdline_args=lambda command, args: command.append(args.function))
    runner.argparser.add_argument("function", choices=FUNCTIONS)
    name = runner.parse_args().function
    runner.bench_func(name, FUNCTIONS[name])

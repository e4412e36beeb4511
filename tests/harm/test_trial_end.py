"""However a trial ends, the user's code finishes the file that it is writing."""

import logging
import signal
import threading
import time

import pytest

import feedrate
from feedrate.runners import trial_process

CACHING = """
    import concurrent.futures, itertools, multiprocessing, os, queue, threading, time

    def cached(number, seconds=0.05):
        with open(f"{os.getpid()}-{number}.sample", "w") as file:
            time.sleep(seconds)
            file.write("whole")
        time.sleep(0.005)
        return number

    def inline(slow_from=10**9):
        for number in itertools.count():
            yield cached(number, 3 if number >= slow_from else 0.05)

    def pool():
        with multiprocessing.Pool(3) as workers:
            yield from workers.imap(cached, range(10**4))

    def futures():
        with concurrent.futures.ThreadPoolExecutor(3) as workers:
            for each in [workers.submit(cached, number) for number in range(3000)]:
                yield each.result()

    def thread():
        ready = queue.Queue(4)
        def fill():
            for number in itertools.count():
                ready.put(cached(number))
        threading.Thread(target=fill, daemon=True).start()
        return iter(ready.get, None)

    def busy_thread():
        threading.Thread(target=lambda: [cached(-n) for n in itertools.count(1)]).start()
        return inline()

    def process():
        multiprocessing.Process(target=lambda: list(inline()), daemon=True).start()
        return inline()

    def loader(**options):
        import torch
        # As PyTorch's 5 s are for a batch of large samples.
        torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 0.01
        class Samples:
            def __len__(self):
                return 10**4
            def __getitem__(self, number):
                # In two steps, with no file open between them.
                open(name := f"{os.getpid()}-{number}.sample", "w").close()
                time.sleep(0.05)
                with open(name, "w") as file:
                    return file.write("whole")
        return torch.utils.data.DataLoader(Samples(), batch_size=4, num_workers=2, **options)

    def kept_loader(kept=[]):
        kept[:] = kept or [loader(persistent_workers=True, prefetch_factor=4)]
        yield from kept[0]
"""


@pytest.fixture(autouse=True)
def caching(shell):
    shell.write("pipe.py", CACHING)


def contents(shell):
    return {path.read_text() for path in shell.folder.glob("*.sample")}


@pytest.mark.parametrize(
    "source", ["pool", "thread", "busy_thread", "process", "futures", "loader", "kept_loader"]
)
def test_workers_and_threads_finish_their_samples(shell, source):
    done = shell.run("measure", f"pipe.py:{source}", "--steps", 4, "--budget", "2s")
    assert contents(shell) == {"whole"}
    assert "killed" not in done.stderr


def test_an_item_that_outlasts_the_budget_is_finished(shell):
    shell.run("measure", "pipe.py:inline", "--arg", "slow_from=2", "--budget", "1s")
    assert contents(shell) == {"whole"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_item_is_finished_when_feedrate_is_ended(shell, number):
    with shell.start("measure", "pipe.py:inline", "--arg", "slow_from=2") as process:
        shell.wait_until(lambda: any(shell.folder.glob("*-2.sample")))
        process.send_signal(number)
    shell.wait_until(lambda: shell.leftovers() == [])
    assert contents(shell) == {"whole"}


def test_a_trial_that_hangs_at_its_end_is_killed_and_that_is_said(monkeypatch, caplog):
    def stubborn():
        try:
            while True:
                time.sleep(0.001)
                yield 1
        finally:
            threading.Event().wait()

    monkeypatch.setattr(trial_process, "EXIT_SECONDS", 0.0)
    with caplog.at_level(logging.WARNING):
        (result,) = feedrate.measure(stubborn, steps=20, budget="2s").results
    assert result.status == "ok"
    assert "after it was asked to, and was killed" in caplog.text

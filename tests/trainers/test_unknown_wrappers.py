"""Classes around a DataLoader, and subclasses of it, that feedrate has no module for."""

import itertools
import random
import shlex

import pytest
import torch
from torch.utils.data import DataLoader

import feedrate
from feedrate.diagnosis.record_check import Different, Same
from tests.trainers import stacks

pytestmark = pytest.mark.usefixtures("forking")


class Halves:
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        for batch in self.loader:
            yield from (batch + random.random()).chunk(2)


class Repeating:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


class Endless(DataLoader):
    """It starts its workers once, and ends them when it is dropped."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        object.__setattr__(self, "batch_sampler", Repeating(self.batch_sampler))
        self.iterator = super().__iter__()

    def __len__(self):
        return len(self.batch_sampler.sampler)

    def __iter__(self):
        for _ in range(len(self)):
            yield next(self.iterator)

    def __del__(self):
        for worker in getattr(self.iterator, "_workers", ()):
            worker.join(0)


def test_a_wrapper_is_configured_through_the_loader_inside_it_and_stays_as_it_was():
    wrapper = Halves(Halves(DataLoader(range(16), batch_size=8)))
    changed = feedrate.configure(wrapper, {"batch_size": 4, "prefetch": 1})
    assert isinstance(changed, Halves)
    assert [len(each) for each in changed] == [1] * 16
    assert [len(each) for each in wrapper] == [2] * 8


def test_a_wrapper_whose_copy_would_read_the_originals_iterator_offers_no_inner_setting():
    wrapper = Halves(DataLoader(range(16)))
    wrapper.batches = itertools.cycle(wrapper.loader)
    with pytest.raises(feedrate.FeedrateError, match="no setting 'num_workers'"):
        feedrate.configure(wrapper, {"num_workers": 1})


def test_a_copy_of_a_loader_that_keeps_its_iterator_takes_none_of_its_batches():
    loader = Endless(range(6), batch_size=2)
    assert next(iter(loader)).tolist() == [0, 1]
    changed = feedrate.configure(loader, {"num_workers": 1})
    assert torch.cat([*changed, *changed]).tolist() == [*range(6)] * 2
    assert len(changed.iterator._iterator._workers) == 1
    assert next(iter(loader)).tolist() == [2, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Halves(DataLoader(range(400), 4, shuffle=True)),
        lambda: Endless(range(12), 4, True),
        lambda: Endless(range(400), 4, True),
    ],
    ids=["a wrapper that draws", "a kept iterator", "the start of one"],
)
def test_their_records_are_found_to_be_the_same_with_workers(make):
    assert isinstance(stacks.judged(make(), num_workers=2), Same)


def test_the_workers_of_a_kept_iterator_are_seen_to_miss_a_new_epoch():
    class Curriculum:
        epoch = 0

        def __len__(self):
            return 12

        def __getitem__(self, index):
            return index + 100 * self.epoch

    assert isinstance(stacks.judged(Endless(Curriculum(), 4), 60.0, num_workers=1), Different)


WRAPPED = """
    import sys, time, torch
    from torch.utils.data import DataLoader

    def halves(loader):
        for batch in loader:
            time.sleep(0.06)
            yield from batch.chunk(2)

    class Generating:
        def __init__(self, loader): self.loader = loader
        def __iter__(self): yield from halves(self.loader)

    class Stepping:
        def __init__(self, loader): self.loader = loader
        def __iter__(self):
            self.rest, self.batches = [], iter(self.loader)
            return self
        def __next__(self):
            self.rest = self.rest or list(halves([next(self.batches)]))
            return self.rest.pop(0)

    class Subclass(DataLoader):
        def __iter__(self): return halves(super().__iter__())

    class Training(Generating):
        def __init__(self, loader): self.loader, self.model = loader, torch.nn.Linear(1, 1)
        def __iter__(self):
            for batch in self.loader:
                time.sleep(0.06)
                yield self.model(batch[:1].float())

    class Pair:
        def __iter__(self): return iter((1, 2))

    written = Pair.__iter__
    name = sys.argv[1]
    loader = (Subclass if name == "Subclass" else DataLoader)(range(4000), batch_size=8)
    first, second = Pair()
    assert Pair.__iter__ is written
    for batch in loader if name == "Subclass" else globals()[name](loader):
        time.sleep(0.005)
"""


@pytest.mark.parametrize("name", ["Generating", "Stepping", "Subclass"])
def test_a_class_is_timed_from_outside_with_its_own_items_and_its_own_work(shell, name):
    shell.write("train.py", WRAPPED)
    run = stacks.watched(shell, "train.py", name)
    (result,) = run["results"]
    assert (stacks.records_per_item(result), result["settings"]["num_workers"]) == (4, 0)
    assert run["diagnosis"]["verdict"] == "input-bound"
    assert result["loop"]["where"].endswith("train.py:38")
    assert "untimed-wrapper" not in str(result["warnings"])


@pytest.mark.parametrize("name", ["halves", "Training"])
def test_what_cannot_be_timed_from_outside_is_named_and_a_training_loop_is_no_loader(shell, name):
    shell.write("train.py", WRAPPED)
    (result,) = stacks.watched(shell, "train.py", name)["results"]
    assert stacks.records_per_item(result) == 8
    assert f"--loader train.py:{name}." in str(result["warnings"])


def test_the_advised_option_works_for_a_script_in_another_folder(shell):
    shell.write("my job/train.py", WRAPPED)
    (result,) = stacks.watched(shell, "my job/train.py", "halves")["results"]
    (message,) = (e["message"] for e in result["warnings"] if e["code"] == "untimed-wrapper")
    option = shlex.split(message.rpartition(" add ")[2].rstrip("."))
    assert option == ["--loader", "my job/train.py:halves"]


def test_a_wrapper_inside_a_function_is_not_advised_as_a_loader(shell):
    source = """
        import time
        from torch.utils.data import DataLoader

        def main():
            def doubled(loader):
                for batch in loader:
                    yield batch * 2

            for _ in doubled(DataLoader(range(100))):
                time.sleep(0.02)

        main()
    """
    shell.write("train.py", source)
    done = shell.run("watch", "--", shell.python, "train.py")
    said = " ".join(done.stderr.split())
    assert "through doubled, whose" in said
    assert "loop over feedrate.watch(...)" in said
    assert "Nothing to fix" not in said


def test_a_loader_in_a_prefetching_thread_is_not_told_to_prefetch(shell):
    source = """
        import queue, threading, time
        from torch.utils.data import DataLoader

        class Slow:
            def __len__(self): return 100
            def __getitem__(self, index): return time.sleep(0.017) or index

        def fill():
            for batch in DataLoader(Slow()):
                ready.put(batch)

        ready = queue.Queue(2)
        threading.Thread(target=fill, daemon=True).start()
        for _ in range(100):
            ready.get()
            time.sleep(0.03)
    """
    shell.write("train.py", source)
    said = " ".join(shell.run("watch", "--", shell.python, "train.py").stderr.split())
    assert "a background thread fetches" in said
    assert "no-overlap" not in said
    assert "which feeds" not in said


def test_a_prefetchers_next_and_pythons_own_wrappers_are_named_too(shell):
    shell.write(
        "train.py",
        """
        import itertools
        from torch.utils.data import DataLoader

        class Prefetcher:
            def __init__(self, loader): self.batches = iter(loader)
            def next(self): return next(self.batches)

        def read(fetch):
            for _ in range(12):
                fetch()

        read(Prefetcher(DataLoader(range(20))).next)
        read((abs(each) for each in DataLoader(range(20))).__next__)
        read(map(abs, DataLoader(range(20))).__next__)
        read(itertools.cycle(DataLoader(range(20))).__next__)
        read(enumerate(DataLoader(range(20))).__next__)
        """,
    )
    results = stacks.watched(shell, "train.py", steps=1000)["results"]
    through = {
        int(result["loop"]["where"].rpartition(":")[2]): each["message"].split(",")[0]
        for result in results
        for each in result["warnings"]
        if each["code"] == "untimed-wrapper"
    }
    names = ("Prefetcher.next", "a generator expression", "map()", "cycle()")
    assert through == {
        line: f"The loop reads the loader through {name}" for line, name in enumerate(names, 13)
    }


def test_watch_says_where_workers_would_need_a_guard(shell):
    shell.write(
        "train.py",
        """
        import multiprocessing, time
        from torch.utils.data import DataLoader

        multiprocessing.set_start_method("spawn")
        for batch in DataLoader(range(99), collate_fn=lambda rows: time.sleep(0.03) or rows):
            time.sleep(0.01)
        """,
    )
    (edit,) = stacks.watched(shell, "train.py", steps=30)["diagnosis"]["findings"][0]["edits"]
    assert "__main__ guard" in edit["note"]


def test_a_wrapped_job_that_breaks_off_its_epochs_gets_a_proof_and_the_same_batches(shell):
    script = """
        import torch
        from torch.utils.data import DataLoader
        from harness import *

        class Slow:
            def __len__(self): return 4000
            def __getitem__(self, index): return pause(0.006) or index

        class Halves:
            def __init__(self, loader): self.loader, self.count = loader, 0
            def __iter__(self):
                for batch in self.loader:
                    for half in batch.chunk(2):
                        self.count += 1
                        yield half

        order, log = torch.Generator().manual_seed(0), []
        inner = DataLoader(Slow(), 8, True, generator=order, num_workers=1, persistent_workers=True)
        loader = Halves(inner)
        for epoch in epochs(log):
            batches = iter(loader)
            for step in range(150):
                log.append([next(batches).tolist(), loader.count])
                pause(0.004)
        del batches, loader, inner  # or PyTorch leaves its worker's temporary folder
    """
    finding = stacks.proven(stacks.diagnosed_unharmed(shell, script))
    assert finding["settings"]["num_workers"] > 1


def test_a_new_iterator_for_each_step_has_a_rate_stages_and_its_cause(shell):
    run = stacks.watched(stacks.with_scripts(shell), "new_iterator.py", steps=30)
    (result,) = run["results"]
    assert stacks.records_per_item(result) == 4
    assert result["wait_seconds"]["p50"] > 4 * 0.008
    assert "fetch" in [each["name"] for each in run["diagnosis"]["stages"]]
    assert run["diagnosis"]["findings"][0]["cause"] == "new-iterator"


def test_a_few_looks_at_the_data_are_no_part_of_the_epoch_that_follows(shell):
    shell.write(
        "train.py",
        """
        import time
        from torch.utils.data import DataLoader

        loader = DataLoader(range(80), batch_size=4)
        for _ in range(6):
            next(iter(loader))
        for _ in range(3):
            for batch in loader:
                time.sleep(0.002)
        """,
    )
    run = stacks.watched(shell, "train.py", steps=1000)
    assert (run["results"][0]["epoch_records"], run["results"][0]["loop"]["items"]) == (80, 66)
    assert "new-iterator" not in str(run["diagnosis"]["findings"])

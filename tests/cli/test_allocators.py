import os

import pytest

import feedrate
from feedrate.agent.case import ALLOCATORS, Case, Process
from feedrate.agent.timeline.marks import Length
from feedrate.agent.trial.sources import NamedSource
from feedrate.datasets.dataset_source import DatasetSource
from feedrate.runners import allocators
from feedrate.runners.local import LocalRunner
from feedrate.timing.goal import Goal
from feedrate.timing.observer import Observer
from feedrate.timing.sweep import Sweep

THREE_ITEMS = Length(items=3)
# The batch's length says which allocator this very process has, whatever feedrate believes.
TELLING = """
    import os

    def batches():
        with open("/proc/self/maps") as maps:
            text = maps.read()
        names = ["libtcmalloc", "libjemalloc", "libmimalloc"]
        loaded = [number for number, name in enumerate(names, 2) if name in text]
        huge = "hugetlb=1" in os.environ.get("GLIBC_TUNABLES", "")
        return [Batch(sum(loaded) + 5 * huge or 1)] * 10

    def Batch(length):
        import numpy
        return numpy.zeros(length)
"""


def quickly(cases, length=THREE_ITEMS):
    """One trial a case."""
    goal = Goal(120, length, most_trials=1)
    with LocalRunner() as runner:
        sweep = Sweep(cases, goal, runner, Observer())
        sweep.run()
    return sweep.results()


def cases_of(path, attribute, names):
    source = NamedSource(str(path), attribute, True)
    return [Case("same name", source, {"allocator": name}) for name in names]


@pytest.fixture
def all_installed():
    if absent := set(ALLOCATORS[1:]) - set(allocators.installed()):
        pytest.skip(" ".join(map(allocators.why_absent, absent)))


def test_each_case_runs_under_its_own_allocator_alone(shell, monkeypatch, all_installed):
    shell.write("telling.py", TELLING)
    monkeypatch.setenv(*allocators.shell_line("jemalloc").split("=", 1))
    results = quickly(cases_of(shell.folder / "telling.py", "batches", ALLOCATORS))
    assert [round(each.rate.value / each.items_per_second) for each in results] == [1, 2, 3, 4, 5]
    assert [each.settings for each in results] == [{"allocator": name} for name in ALLOCATORS]


def test_the_option_sweeps_the_readers_of_a_dataset(shell, all_installed):
    shell.run("generate", "sparse-tfrecord", "data", "--records", 200)
    run = shell.json("measure", "data", "--allocator", "glibc,tcmalloc", "--budget", "3s")
    assert [each["name"] for each in run["results"]] == ["allocator=glibc", "allocator=tcmalloc"]
    assert [each["settings"]["allocator"] for each in run["results"]] == ["glibc", "tcmalloc"]
    assert run["machine"]["allocator"] is None


def test_a_function_with_such_a_parameter_is_given_the_setting(shell, all_installed):
    shell.write(
        "own.py",
        "import numpy\ndef batches(allocator): return [numpy.zeros(len(allocator))] * 9",
    )
    results = quickly(cases_of(shell.folder / "own.py", "batches", ["tcmalloc", "own"]))
    assert [round(each.rate.value / each.items_per_second) for each in results] == [8, 3]


@pytest.mark.parametrize(
    "given", ["measure --allocator=", "measure --set=allocator=", "micro --set=allocator="]
)
def test_an_unknown_allocator_is_refused_with_the_known_ones(shell, given):
    shell.write("telling.py", TELLING)
    done = shell.run(*f"{given}tcmaloc".split(), "telling.py:batches")
    assert done.returncode == 2
    assert "glibc, tcmalloc, jemalloc, mimalloc, glibc-hugepages, not 'tcmaloc'" in done.stderr


def test_an_absent_allocator_names_its_package(shell, monkeypatch):
    shell.write("telling.py", TELLING)
    monkeypatch.setattr(allocators, "find_library", lambda _: None)
    assert "jemalloc" not in allocators.installed()
    glibc, absent = quickly(cases_of(shell.folder / "telling.py", "batches", ["glibc", "jemalloc"]))
    assert (glibc.status, absent.status) == ("ok", "skipped")
    assert "apt install libjemalloc2" in absent.reason
    for given in ({"allocator": "tcmalloc"}, {"settings": {"allocator": "tcmalloc"}}):
        with pytest.raises(feedrate.FeedrateError, match="apt install google-perftools"):
            feedrate.measure(range(9), **given)


def test_a_preload_that_the_loader_passes_over_fails_the_case(shell, monkeypatch):
    shell.write("telling.py", TELLING)
    shell.write("libtcmalloc.so.4", "not a library")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(shell.folder))
    (result,) = quickly(cases_of(shell.folder / "telling.py", "batches", ["tcmalloc"]))
    assert result.status == "failed"
    assert "runs on glibc, although tcmalloc was asked for" in result.reason


def test_other_preloads_and_tunables_are_kept(all_installed):
    env = (
        ("LD_PRELOAD", "/x/libjemalloc.so.2 /x/libgomp.so"),
        ("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=2"),
    )
    case = Case("c", DatasetSource("d"), {"allocator": "tcmalloc"}, Process(env=env))
    applied = allocators.applied(case)
    variables = dict(applied.process.env)
    first, second = variables["LD_PRELOAD"].split(":")
    assert (os.path.isfile(first), "tcmalloc" in first, second) == (True, True, "/x/libgomp.so")
    assert variables["GLIBC_TUNABLES"] == "glibc.malloc.arena_max=2"
    assert applied.settings == {}


def test_a_source_that_cannot_be_sent_cannot_have_an_allocator():
    with pytest.raises(feedrate.FeedrateError, match="Pass a function"):
        feedrate.measure((number for number in range(99)), allocator="glibc")


def test_page_faults_are_counted_over_the_workers_too(shell):
    shell.write(
        "faulting.py",
        """
        import mmap, os

        def batches():
            asking, asked = os.pipe()
            answer, answering = os.pipe()
            if os.fork() == 0:
                while os.read(asking, 1):
                    with mmap.mmap(-1, 1000 * mmap.PAGESIZE, mmap.MAP_PRIVATE) as pages:
                        pages.madvise(mmap.MADV_NOHUGEPAGE)
                        pages[:: mmap.PAGESIZE] = bytes(1000)
                    os.write(answering, b".")
            while True:
                os.write(asked, b".")
                yield os.read(answer, 1)
        """,
    )
    cases = cases_of(shell.folder / "faulting.py", "batches", ["glibc"])
    (result,) = quickly(cases, length=Length(seconds=2))
    assert result.page_faults_per_item == pytest.approx(1000, rel=0.3)

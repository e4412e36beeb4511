"""`--loader` times the user's own function or class, and a job without a loader is told of it."""

import json
import logging
import subprocess
import sys
import textwrap

import pytest

from feedrate.agent.errors import UsageError
from feedrate.agent.hook.named_calls import CallsTable
from feedrate.jobs import loader_name, watched_job

FETCH = """
    def get_batch(split):
        return [split]
"""
TRAIN = """
    def train():
        for step in range(12):
            assert get_batch("train") == ["train"]
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Writes files, runs Python on them under the hook, and gives the job once it has ended."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(watched_job, "POLL_SECONDS", 0.01)

    def run(loader, files, *arguments, code=0):
        for name, parts in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            parts = [parts] if isinstance(parts, str) else parts
            (tmp_path / name).write_text("".join(map(textwrap.dedent, parts)))
        command = [sys.executable, *(arguments or ["t.py"])]
        with watched_job.watching(command, False, loader=loader) as found:
            assert found.wait() == code
            found.follower.read()
            found.said = found.notes()
        return found

    return run


def seen(job):
    """The kind, items and passes of each loader, all of which have to be named."""
    tracks = job.follower.tracks
    assert all(track.facts.is_named for track in tracks)
    assert job.said == []
    return [(track.facts.kind, track.items, track.passes) for track in tracks]


@pytest.mark.parametrize(
    ("loader", "arguments"),
    [
        ("pkg/t.py:get_batch", ["pkg/t.py"]),
        ("pkg/t.py:get_batch", ["-m", "pkg.t"]),
        ("pkg.t:get_batch", ["-c", "import pkg.t"]),
        ("t:get_batch", ["-c", "import sys; sys.path.append('pkg'); import t"]),
        ("pkg/t.py:get_batch", ["-c", "import runpy; runpy.run_path('pkg/t.py')"]),
        ("pkg/t.py:get_batch", ["-m", "cProfile", "-o", "out", "pkg/t.py"]),
        ("pkg/t.py:get_batch", ["-m", "trace", "--count", "-C", "out", "pkg/t.py"]),
    ],
)
def test_a_function_is_timed_from_its_first_call_however_its_file_is_run(job, loader, arguments):
    # Only a tool that runs the file by `exec` needs it to import something.
    imports = "import colorsys" if "out" in arguments else ""
    done = job(loader, {"pkg/t.py": [imports, FETCH, TRAIN, "train()"]}, *arguments)
    assert seen(done) == [("get_batch('train')", 12, 1)]


@pytest.mark.parametrize("loader", ["data.py:get_batch", "t.py:get_batch"])
def test_an_imported_function_is_timed_and_can_still_be_pickled(job, loader):
    script = """
        import pickle, data
        from data import get_batch
        for each in (get_batch, data.get_batch):
            assert pickle.loads(pickle.dumps(each)) is each
    """
    done = job(loader, {"data.py": FETCH, "t.py": [script, TRAIN, "train()"]})
    assert seen(done) == [("get_batch('train')", 12, 1)]


@pytest.mark.parametrize(
    ("name", "kind", "definition"),
    [
        ("make", "make()", "def make():\n yield from range(5)"),
        ("make", "make()", "def make():\n return iter(range(5))"),
        (
            "make",
            "make()",
            "class C:\n def __iter__(_): yield from range(5)\ndef make(): return C()",
        ),
        ("make", "make", "class make:\n def __iter__(_): return iter(range(5))"),
        (
            "C.all",
            "C.all()",
            "class C:\n @classmethod\n def all(_): yield from range(5)\nmake = C.all",
        ),
        ("c", "c", "class C:\n def __iter__(_): yield from range(5)\nc = C()\nmake = lambda: c"),
        (
            "make",
            "make",
            "class make:\n def __iter__(s): s.it = iter(range(5)); return s\n"
            " def __next__(s): return next(s.it)",
        ),
    ],
)
def test_each_pass_over_what_is_made_is_an_epoch_of_one_loader(job, name, kind, definition):
    loop = "\nfor epoch in range(3):\n assert [each for each in make()] == [0, 1, 2, 3, 4]"
    assert seen(job(f"t.py:{name}", {"t.py": definition + loop})) == [(kind, 15, 3)]


@pytest.mark.parametrize(("name", "call"), [("C", "next({})"), ("C.__next__", "{}.__next__()")])
def test_two_instances_are_two_loaders(job, name, call):
    script = f"""
        class C:
            def __next__(self):
                return 1
        train, val = C(), C()
        {call.format("train")}
        for _ in range(8): {call.format("train")}
        for _ in range(3): {call.format("val")}
    """
    assert [items for _, items, _ in seen(job(f"t.py:{name}", {"t.py": script}))] == [9, 3]


def test_arguments_that_vary_are_one_loader_and_each_call_gets_its_own(job):
    script = """
        import functools, weakref
        class Indices: pass

        def get_batch(*_): raise AssertionError

        @functools.lru_cache(maxsize=0)
        def get_batch(step, path, indices, *, split):
            return step, path

        for split in ("train", "val"):
            for step in range(50):
                indices = Indices()
                assert get_batch(step, f"{step}.bin", indices, split=split) == (step, f"{step}.bin")
        indices = weakref.ref(indices)
        assert indices() is None and get_batch.cache_info().misses == 100
    """
    done = job("t.py:get_batch", {"t.py": script})
    assert seen(done) == [("get_batch(split='train')", 50, 1), ("get_batch(split='val')", 50, 1)]


def test_calls_can_be_read_ahead_only_while_their_arguments_stay_the_same():
    table, data, found = CallsTable(lambda *args: args), Exception, []
    for size in (8, 8, 16):
        calls = table.find((data, size), {}, is_evaluating=False)
        found.append((calls, calls.can_read_ahead, calls.cursor))
        if size == 8:
            calls.cursor = "a pass"
            assert next(calls) == (data, 8)
    assert found == [(calls, True, None), (calls, True, "a pass"), (calls, False, None)]
    assert not table.find(([1, 2],), {}, is_evaluating=False).can_read_ahead


def test_spawned_ranks_are_reported_and_a_pools_workers_are_not(job):
    script = """
        import concurrent.futures, multiprocessing
        if __name__ == "__main__":
            spawn = multiprocessing.get_context("spawn")
            rank = spawn.Process(target=train)
            rank.start()
            with spawn.Pool(1) as pool, concurrent.futures.ProcessPoolExecutor(1) as executor:
                assert pool.map(get_batch, "ab") == list(executor.map(get_batch, "ab"))
            rank.join()
    """
    done = job("t.py:get_batch", {"t.py": [FETCH, TRAIN, script]})
    assert seen(done) == [("get_batch('train')", 12, 1)]


@pytest.mark.parametrize("name", ["get_batch", "Rows"])
def test_what_is_pickled_by_value_opens_without_feedrate(job, name):
    script = """
        import cloudpickle
        class Rows:
            def __iter__(self):
                return iter("ab")
        train(), list(Rows())
        open("both.pickle", "wb").write(cloudpickle.dumps((get_batch, Rows())))
    """
    assert len(seen(job(f"t.py:{name}", {"t.py": [FETCH, TRAIN, script]}))) == 1
    code = "import pickle; f, rows = pickle.load(open('both.pickle', 'rb')); print(f(1), *rows)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[1] a b\n"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs Python 3.11 to hide a frame")
@pytest.mark.parametrize("arguments", [["t.py"], ["-m", "t"], ["-c", "import t"]])
def test_a_traceback_reads_as_it_would_have(job, capfd, arguments):
    script = "def get_batch(step):\n return 1 / step\nfor step in (2, 1, 0): get_batch(step)"
    done = job("t.py:get_batch", {"t.py": script}, *arguments, code=1)
    alone = subprocess.run([sys.executable, *arguments], text=True, capture_output=True)
    assert capfd.readouterr().err == alone.stderr
    assert done.follower.tracks[0].items == 2


def test_a_fetching_function_is_the_main_loader_and_a_dataloader_in_it_a_stage(shell):
    shell.write(
        "t.py",
        """
        import time, torch
        def get_batch(split):
            return next(iter(torch.utils.data.DataLoader(torch.zeros(8, 3), batch_size=8)))
        batch = get_batch("train")
        for step in range(40):
            if step % 20 == 0:
                with torch.no_grad():
                    for split in ("train", "val") * 3:
                        get_batch(split)
            time.sleep(0.002)
            batch = get_batch("train")
        """,
    )
    words = ["-o", "run.json", "--loader", "t.py:get_batch", "--", sys.executable, "t.py"]
    assert shell.run("watch", *words).returncode == 0
    run = json.loads((shell.folder / "run.json").read_text())
    loops = [result["loop"] for result in run["results"]]
    assert [(each["kind"], each["evaluating"], each["items"]) for each in loops] == [
        ("get_batch('train')", False, 41),
        ("get_batch('train')", True, 6),
        ("get_batch('val')", True, 6),
    ]
    main = run["results"][0]
    assert main["rate"]["value"] == pytest.approx(8 * main["items_per_second"])
    assert "t.py:get_batch" in run["command"]


def test_the_dataloaders_that_a_function_returns_are_named_and_stay_themselves(job):
    script = """
        from torch.utils.data import DataLoader
        def loaders():
            return DataLoader(range(6)), DataLoader(range(4))
        for loader in (*loaders(), DataLoader(range(9))):
            assert type(loader) is DataLoader
            list(loader)
    """
    tracks = job("t.py:loaders", {"t.py": script}).follower.tracks
    assert [(each.items, each.facts.is_named) for each in tracks] == [(6, 1), (4, 1), (9, 0)]


def test_a_named_validation_has_its_steps_counted_and_the_next_epoch_stopped(shell):
    script = """\
        import time, torch
        validation = torch.utils.data.DataLoader(range(8))
        training = torch.utils.data.DataLoader(range(500))
        weight = torch.ones(1, requires_grad=True)
        for epoch in range(3):
            for batch in training:
                (weight * batch).backward()
                time.sleep(0.01)
            print("trained", epoch, flush=True)
            with torch.no_grad():
                list(validation)
    """
    shell.write("t.py", script)
    done = shell.run("watch", "--steps=8", "--stop", "--loader=t.py:2", "--", shell.python, "t.py")
    assert (done.returncode, done.stdout) == (0, "trained 0\n")
    assert "SIGTERM" not in done.stderr


TWO_LOOPS = """\
    import feedrate
    list(feedrate.watch(range(9)))
    list(feedrate.watch(
        range(5)
    ))
    def unused(): pass
"""


def test_a_line_names_the_loader_that_its_statement_made(job):
    tracks = job("t.py:4", {"t.py": TWO_LOOPS}).follower.tracks
    assert [(each.items, each.facts.is_named) for each in tracks] == [(9, False), (5, True)]


def test_a_name_that_no_loop_reads_gives_a_note_with_the_loaders_that_were_seen(job):
    (note,) = job("t.py:unused", {"t.py": TWO_LOOPS}).said
    assert "t.py:unused matches no loader: it was defined, but no loop" in note
    assert "iterable t.py:2, iterable t.py:3" in note


@pytest.mark.parametrize(
    ("module", "why"),
    [
        ("if __name__ == '__main__':\n def get_batch(): pass", "as far as its definition"),
        ("async def get_batch(): pass", "it is async"),
        ("class get_batch: pass", "Name the method that fetches"),
        ("get_batch = 3", "not a function, a class or a loader"),
    ],
)
def test_a_name_that_cannot_be_watched_is_left_as_it_is_with_a_note(job, module, why):
    script = f"import data; assert hasattr(data, 'get_batch') == {'__main__' not in module}"
    (note,) = job("data.py:get_batch", {"data.py": module, "t.py": script}).said
    assert why in note


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train.py", "takes FILE:NAME or FILE:LINE"),
        ("train.py:get batch", "takes FILE:NAME or FILE:LINE"),
        ("trian.py:get_batch", "no file trian.py. Did you mean train.py?"),
        ("train.py:get_bacth", "Did you mean get_batch?"),
        ("train:get_bacth", "Did you mean get_batch?"),
        ("train.py:fetch", "Did you mean Shards.fetch?"),
        ("train.py:Shards.fetc", "Did you mean Shards.fetch"),
        ("train.py:inner", "local to get_batch()"),
        ("train.py:get_batch.inner", "local to get_batch()"),
        ("train.py:zzz", "It defines: get_batch, Shards, Shards.fetch."),
        ("train.py:3", "no code at line 3"),
        ("train.py:99", "no code at line 99"),
    ],
)
def test_a_wrong_name_is_refused_before_the_job_starts(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    code = "def get_batch():\n def inner(): pass\n\nclass Shards:\n def fetch(self): pass\n"
    (tmp_path / "train.py").write_text(code)
    with (
        pytest.raises(UsageError) as caught,
        watched_job.watching(["touch", "ran"], False, loader=text),
    ):
        pass
    assert message in str(caught.value)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["Child.inherited", "made", "imported", "Imported.method"])
def test_a_name_that_may_be_there_when_the_file_runs_is_taken(tmp_path, name):
    code = "from x import imported, Imported\nclass Child(Imported): pass\ndef f():\n global made"
    (tmp_path / "t.py").write_text(code)
    assert loader_name.target_of(f"{tmp_path / 't.py'}:{name}").name == name


@pytest.mark.parametrize(
    ("flags", "loader", "hint"),
    [
        ([], None, "--loader FILE:NAME"),
        (["-I"], None, "`python -I`"),
        ([], "t.py:unused", "t.py:unused matches no loader"),
        ([], "t.py:get_batch", None),
    ],
)
def test_a_job_without_a_loader_is_told_so_once_and_goes_on(
    tmp_path, monkeypatch, caplog, flags, loader, hint
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(watched_job, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(logging.getLogger("feedrate"), "propagate", True)
    script = textwrap.dedent(FETCH) + (
        "def unused(): pass\nimport os, time\nget_batch('a'); open('up', 'w')\n"
        "while not os.path.exists('go'): time.sleep(0.01)"
    )
    (tmp_path / "t.py").write_text(script)
    with watched_job.watching([sys.executable, *flags, "t.py"], False, loader=loader) as job:
        while not (tmp_path / "up").exists() and job.exit_code() is None:
            job.pause()
        early = list(caplog.messages)
        monkeypatch.setattr(watched_job, "PATIENCE_SECONDS", 0.0)
        job.pause()
        job.pause()
        (tmp_path / "go").touch()
        assert job.wait() == 0
    assert early == []
    assert [hint in message for message in caplog.messages] == ([True] if hint else [])

"""What `watch` and `configure` return is the loader that they were given, in all but its timing."""

import copy
import gc
import io
import pickle
import threading
import types
from collections.abc import Callable, Hashable, Iterator, Sized

import pytest

import feedrate
from feedrate.agent.loaders.pipeline import tunables

WRAPS = {
    "watch": lambda loader: feedrate.watch(loader, quiet=True),
    "prefetch": lambda loader: feedrate.configure(loader, {"prefetch": 2}),
    "cache": lambda loader: feedrate.configure(loader, {"cache": True}),
}
ONCE = ["watch", "prefetch"]


class Loader:
    def __init__(self, dataset=range(9)):
        self.dataset, self._epoch = dataset, 0

    def __iter__(self):
        return iter([each + self._epoch for each in self.dataset])

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed = True


class Reader:
    def __init__(self):
        self.items = iter(range(9))

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.items)


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
def test_it_has_the_loaders_class_length_items_and_attributes(wrap):
    loader = Loader()
    with wrap(loader) as wrapped:
        assert isinstance(wrapped, Loader)
        assert wrapped is not loader
        assert (len(wrapped), wrapped[3], vars(wrapped)) == (9, 3, vars(loader))
        wrapped._epoch = 10
        assert (loader._epoch, list(wrapped)) == (10, list(range(10, 19)))
    assert wrapped.closed
    del wrapped.closed
    assert not hasattr(loader, "closed")
    assert list(type(wrapped)(range(3))) == [0, 1, 2]


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
@pytest.mark.parametrize(
    "again", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_it_is_a_loader_of_its_own(wrap, again):
    wrapped = wrap(Loader())
    other = again(wrapped)
    other._epoch = 1
    assert isinstance(other, Loader)
    assert (list(other), list(wrapped)) == (list(range(1, 10)), list(range(9)))


@pytest.mark.parametrize("name", ONCE)
@pytest.mark.parametrize(
    "make", [Loader, Reader, lambda: [1, 2], lambda: (n for n in range(9)), lambda: range(9)]
)
def test_it_can_do_neither_more_nor_less_than_the_loader(name, make):
    loader, wrapped = make(), WRAPS[name](make())
    for kind in (type(loader), Sized, Iterator, Hashable, Callable, types.GeneratorType):
        assert isinstance(wrapped, kind) == isinstance(loader, kind)
    for method in ("__len__", "__getitem__", "__enter__", "send"):
        assert hasattr(wrapped, method) == hasattr(loader, method)
    assert list(wrapped) == list(loader)


def test_a_loaders_own_run_and_its_iterators_methods_stay():
    class Job:
        run = "mine"

        def __iter__(self):
            return Reader()

    watched = feedrate.watch(Job(), quiet=True)
    assert watched.run == "mine"
    assert isinstance(items := iter(watched), Reader)
    assert (next(items), list(items.items)) == (0, list(range(1, 9)))


def test_a_loader_that_is_rebuilt_around_its_dataset_is_still_watched():
    watched = feedrate.watch(Loader(), quiet=True)
    list(type(watched)(range(5)))
    assert watched.run.results[0].loop.items == 0
    list(type(watched)(watched.dataset))
    assert watched.run.results[0].loop.items == 9


def in_a_thread(loader):
    thread = threading.Thread(target=list, args=[loader])
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        (lambda loader: [loader[index] for index in range(9)], "no loop went through it"),
        (lambda loader: list(Loader(loader.dataset)), "no loop went through it"),
        (in_a_thread, "another thread reads it"),
    ],
)
def test_a_watch_that_saw_no_loop_says_so_and_keeps_the_earlier_run(read, reason, tmp_path, capsys):
    path = tmp_path / "run.json"
    list(feedrate.watch(range(99), output=path, quiet=True))
    gc.collect()
    earlier = path.read_bytes()
    watched = feedrate.watch(Loader(), output=path)
    read(watched)
    (result,) = watched.run.results
    assert result.rate is None
    assert reason in result.reason
    del watched
    assert f"saw nothing: {reason}" in capsys.readouterr().err
    assert path.read_bytes() == earlier


class Resumable(Loader):
    def state_dict(self):
        return {}


@pytest.mark.parametrize(
    ("loader", "reason"), [(Resumable(), "state_dict"), (io.StringIO("a\nb\n"), "seek")]
)
def test_a_loader_with_a_position_is_not_read_ahead_and_no_diagnosis_offers_that(loader, reason):
    with pytest.raises(feedrate.FeedrateError, match=f"cannot have a prefetch: its {reason}"):
        feedrate.configure(loader, {"prefetch": 2})
    assert [tunable.setting for tunable in tunables(loader)] == ["library_threads"]

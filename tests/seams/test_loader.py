"""A library's loader is one file and one line, after which every command knows it."""

import json
import sys

LIBRARY = """
    import time

    class Shelf:
        '''Gives 60 lines in bundles whose size does not show.'''

        def __init__(self, bundle=5, pause=0.002):
            self.bundle, self.pause = bundle, pause

        def __iter__(self):
            for start in range(0, 60, self.bundle):
                time.sleep(self.pause)
                yield " ".join(map(str, range(start, start + self.bundle)))

    class Doubling:
        def __init__(self, loader):
            self.loader = loader

        def __iter__(self):
            return (2 * batch for batch in self.loader)
"""
SHELF = """
    import toy

    from ..items.counts import Batching
    from .loader import Loader

    class ShelfLoader(Loader):
        kind = "Shelf"
        classes = (toy.Shelf,)

        def batching(self, pipeline):
            return Batching((pipeline.bundle,))

        def settings(self, pipeline):
            return {"pause": pipeline.pause}

        def configure(self, pipeline, settings):
            return toy.Shelf(pipeline.bundle, **self.settings(pipeline) | settings)

    LOADER = ShelfLoader()
"""
DOUBLING = """
    import toy

    from .loader import Wrapper

    class DoublingLoader(Wrapper):
        kind = "Doubling"
        classes = (toy.Doubling,)

        def inner(self, pipeline):
            return pipeline.loader

        def around(self, pipeline, inner):
            return toy.Doubling(inner)

    LOADER = DoublingLoader()
"""
SCRIPT = """
import toy
{imports}

def make():
    return {loader}

if __name__ == "__main__":
    loader = make()
    for _ in range(3):
        for batch in loader:
            pass
    print(batch)
"""


def add(extended, module, **script):
    extended.add_file("agent/loaders/toy_loader.py", module)
    extended.add_line("agent/loaders/libraries.py", "LOADERS = {", '    "toy": ".toy_loader",')
    extended.add_file("../toy.py", LIBRARY)
    (extended.folder / "train.py").write_text(SCRIPT.format(**script))


def printed(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def measured(extended, setting):
    options = ("--set", setting, "--epochs", 2, "--budget", "3s", "--json")
    (result,) = json.loads(printed(extended.feedrate("measure", "train.py:make", *options)))[
        "results"
    ]
    return result


def watched(extended):
    done = extended.feedrate("watch", "-o", "run.json", "--", sys.executable, "train.py")
    output = printed(done)
    (result,) = json.loads((extended.folder / "run.json").read_text())["results"]
    return result, output


def configured(extended, settings, attribute):
    code = (
        f"import feedrate, train; print(feedrate.configure(train.make(), {settings}).{attribute})"
    )
    return printed(extended.python("-c", code)).strip()


def test_a_new_loader_is_measured_watched_and_configured(extended):
    add(extended, SHELF, imports="", loader="toy.Shelf()")
    result = measured(extended, "pause=0.001")
    assert (result["settings"], result["epoch_records"]) == ({"pause": 0.001}, 60)
    result, output = watched(extended)
    assert (result["name"], result["epoch_records"]) == ("Shelf train.py:6", 60)
    assert (result["settings"], output) == ({"pause": 0.002}, "55 56 57 58 59\n")
    assert configured(extended, {"pause": 1}, "pause") == "1"


def test_a_new_wrapper_has_the_records_and_the_settings_of_the_dataloader_inside_it(extended):
    loader = "toy.Doubling(DataLoader(range(60), batch_size=6, collate_fn=sum))"
    add(extended, DOUBLING, imports="from torch.utils.data import DataLoader", loader=loader)
    result = measured(extended, "num_workers=1")
    assert (result["settings"], result["epoch_records"]) == ({"num_workers": 1}, 60)
    result, output = watched(extended)
    assert (result["name"], result["epoch_records"]) == ("Doubling train.py:6", 60)
    assert (result["settings"]["num_workers"], output) == (0, "678\n")
    assert configured(extended, {"num_workers": 2}, "loader.num_workers") == "2"

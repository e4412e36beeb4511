"""Python imports this at start-up, because `feedrate watch` puts its folder on PYTHONPATH.

It runs in every Python process below the command, so it loads nothing more until a framework is
imported. It gives way at once to the `sitecustomize` that it has hidden.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
FOLDER = os.environ.get("FEEDRATE_WATCH", "")
PACKAGE = "_feedrate_agent"
# After each of these modules has run, the named function in the package above is given it.
PATCHES = {
    "torch.utils.data": "loaders.torch.watch.patch",
    "torchdata.stateful_dataloader.stateful_dataloader": "loaders.torch.watch.patch_stateful",
    "tensorflow.python.data.ops.dataset_ops": "loaders.tf_data.watch.patch_datasets",
    "tensorflow.python.data.ops.iterator_ops": "loaders.tf_data.watch.patch_iterators",
    "tensorflow.python.data.ops.optional_ops": "loaders.tf_data.watch.patch_optionals",
    "tensorflow.python.distribute.input_lib": "loaders.tf_data.watch.patch_distributed",
    "tensorflow.python.ops.script_ops": "loaders.tf_data.watch.patch_functions",
    "tensorflow": "hook.offer.note_origins",
    "grain._src.python.dataset.dataset": "loaders.grain.watch.patch_datasets",
    "grain._src.python.data_loader": "loaders.grain.watch.patch_loader",
}


def load(name: str) -> "Any":
    """A module of the package above, which this interpreter need not have installed."""
    import importlib

    return importlib.import_module(PACKAGE + "." + name)


def leave(name: str, text: str) -> None:
    try:
        with open(os.path.join(FOLDER, name), "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError:
        return


class Finder:
    """Finds nothing itself. It follows another finder's loader with a patch."""

    feedrate_load = staticmethod(load)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in PATCHES:
            return None
        for finder in sys.meta_path:
            find = None if isinstance(finder, Finder) else getattr(finder, "find_spec", None)
            spec = find and find(name, path, target)
            if spec:
                spec.loader = Patching(spec.loader)
                return spec
        return None


class Patching:
    def __init__(self, loader: "Any") -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        home, _, function = PATCHES[module.__name__].rpartition(".")
        try:
            getattr(load(home), function)(module)
        except Exception as error:
            leave("fault", "The hook could not watch " + module.__name__ + ": " + repr(error))


def give_way() -> None:
    """If there is no other, the ImportError tells `site` so, as it would have without this one."""
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != HERE]
    del sys.modules[__name__]
    __import__(__name__)


if os.path.isdir(FOLDER):
    leave("hooked", "")
    sys.modules[PACKAGE] = type(sys)(PACKAGE)
    sys.modules[PACKAGE].__path__ = [os.path.dirname(os.path.dirname(HERE))]
    sys.meta_path.insert(0, Finder())
give_way()

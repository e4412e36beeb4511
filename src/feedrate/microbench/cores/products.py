"""Matrix products on a given number of cores. Each framework has them in its `products.py`."""

import importlib
from dataclasses import dataclass, field

from feedrate.agent.settings import Settings
from feedrate.agent.spans import Activity
from feedrate.microbench.micro.frameworks import Call


@dataclass(frozen=True)
class ProductShape:
    """Products of square matrices, on this many cores."""

    framework: str
    cores: int
    size: int
    # Which of TensorFlow's "devs", "inter" and "intra" equal `cores`. The others are 1.
    follow: tuple[str, ...] = ()
    constants: bool = False


@dataclass(frozen=True)
class Products:
    # Returns when its products are done.
    call: Call
    per_call: int = 1
    facts: Settings = field(default_factory=dict)

    def traced(self, calls: int) -> Activity | None:
        """Make some calls, and give the framework's own account of them, if it has one."""
        return None


def products_of(source: ProductShape) -> Products:
    """A process's thread pools are made once, so this must be the framework's first use in it."""
    module = importlib.import_module(f"feedrate.microbench.frameworks.{source.framework}_products")
    products: Products = module.build(source)
    return products

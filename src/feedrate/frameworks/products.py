"""Matrix products on a given number of cores. Each framework has them in its `products.py`."""

import importlib
from dataclasses import dataclass, field

from feedrate.frameworks.calls import Call
from feedrate.model.case import ProductSource, Settings
from feedrate.model.spans import Activity


@dataclass(frozen=True)
class Products:
    # Returns when its products are done.
    call: Call
    per_call: int = 1
    facts: Settings = field(default_factory=dict)

    def traced(self, calls: int) -> Activity | None:
        """Make some calls, and give the framework's own account of them, if it has one."""
        return None


def products_of(source: ProductSource) -> Products:
    """A process's thread pools are made once, so this must be the framework's first use in it."""
    module = importlib.import_module(f"feedrate.frameworks.{source.framework}.products")
    products: Products = module.build(source)
    return products

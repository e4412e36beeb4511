"""A product on PyTorch's intra-op threads."""

from functools import partial

import torch

from feedrate.frameworks.numpy.products import operands
from feedrate.frameworks.products import Products
from feedrate.model.case import ProductSource


def build(source: ProductSource) -> Products:
    torch.set_num_threads(source.cores)
    left, right = map(torch.from_numpy, operands(source.size))
    return Products(
        partial(torch.mm, left, right, out=torch.empty_like(left)),
        facts={
            "threads": torch.get_num_threads(),
            "setting": f"torch.set_num_threads({source.cores})",
        },
    )

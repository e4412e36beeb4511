"""A product on PyTorch's intra-op threads."""

from functools import partial

import torch

from feedrate.microbench.cores.products import Products, ProductShape
from feedrate.microbench.frameworks.numpy_products import operands


def build(source: ProductShape) -> Products:
    torch.set_num_threads(source.cores)
    left, right = map(torch.from_numpy, operands(source.size))
    return Products(
        partial(torch.mm, left, right, out=torch.empty_like(left)),
        facts={
            "threads": torch.get_num_threads(),
            "setting": f"torch.set_num_threads({source.cores})",
        },
    )

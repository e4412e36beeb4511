"""A product in JAX, which has no setting for its threads and starts one for each allowed CPU."""

import jax

from feedrate.frameworks import affinity
from feedrate.frameworks.numpy.products import operands
from feedrate.frameworks.products import Products
from feedrate.model.case import ProductSource


def build(source: ProductSource) -> Products:
    cpus = affinity.confine(source.cores)
    jax.config.update("jax_platforms", "cpu")
    left, right = map(jax.device_put, operands(source.size))
    product = jax.jit(jax.numpy.matmul)
    return Products(
        lambda: product(left, right).block_until_ready(),
        facts={"threads": len(cpus), "setting": affinity.taskset(cpus)},
    )

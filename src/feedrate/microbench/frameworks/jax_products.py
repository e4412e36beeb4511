"""A product in JAX, which has no setting for its threads and starts one for each allowed CPU."""

import jax

from feedrate.microbench.cores import affinity
from feedrate.microbench.cores.products import Products, ProductShape
from feedrate.microbench.frameworks.numpy_products import operands


def build(source: ProductShape) -> Products:
    cpus = affinity.confine(source.cores)
    jax.config.update("jax_platforms", "cpu")
    left, right = map(jax.device_put, operands(source.size))
    product = jax.jit(jax.numpy.matmul)
    return Products(
        lambda: product(left, right).block_until_ready(),
        facts={"threads": len(cpus), "setting": affinity.taskset(cpus)},
    )

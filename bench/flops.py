"""Counting the arithmetic that a sweep really does, however many turns its loops take."""

import math
from unittest import mock

import jax
import jax.numpy as jnp

from jaxbasics.runtime import compiler


def in_matrix_products(run):
    """A lower bound: a product under `vmap` counts once, and factorisations not at all."""
    counts, matmul = [], jnp.matmul

    def counting(a, b, **options):
        product = matmul(a, b, **options)
        count = 2 * math.prod(product.shape) * a.shape[-1]
        jax.debug.callback(lambda: counts.append(count))
        return product

    compiler._compile.cache_clear()
    with mock.patch("jax.numpy.matmul", counting):
        run()
        jax.effects_barrier()
    compiler._compile.cache_clear()
    return sum(counts)

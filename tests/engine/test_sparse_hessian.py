"""A sparse working set's Hessian, made from its stored values, against JAX's own."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

from jaxbasics.engine.sparse_hessian import sparse_hessian
from jaxbasics.linear.tiles import Selection


@pytest.mark.parametrize("outputs", [1, 3])
def test_it_equals_the_hessian_of_the_centred_and_filled_columns(outputs, x64):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(60, 7)) * (
        rng.random((60, 7)) < [[0.05, 0.05, 0.9, 0.08, 0.5, 0.1, 0]]
    )
    table[:, -1] = 1
    source, blank = np.array([0, 2, 3, 3, 4]), np.full(5, 5)
    multiplier, shift, fill = rng.normal(size=(3, 5))
    output = np.arange(5) % outputs
    x = multiplier * (table[:, source] + fill * table[:, blank] - shift)
    weight = rng.integers(3, size=60)
    placed = np.eye(outputs)[output]

    def logits(coef):
        return (x * coef[None]) @ placed

    def loss(coef):  # less its part that is linear in the logits
        z = logits(coef)
        return weight @ (jax.nn.softplus(z[:, 0]) if outputs == 1 else jax.nn.logsumexp(z, axis=1))

    coef = rng.normal(size=5)
    z = logits(coef).T
    each = special.expit(z) * special.expit(-z) if outputs == 1 else special.softmax(z, axis=0)
    features = Selection(source, multiplier, shift, blank, fill)
    found = sparse_hessian(sparse.csr_array(table.T), features, output, each * weight)
    assert_allclose(found, jax.jit(jax.hessian(loss))(coef), atol=1e-10)

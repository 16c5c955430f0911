"""A sparse tile's products are SciPy's, whichever way its values are stored."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from jaxbasics.engine.sparse import CHUNK, room_for, sparse_tile

ROWS, COLUMNS, FITS = 50, 120, 5
DENSE = np.array([3, 40, COLUMNS - 1])


@pytest.mark.parametrize(("density", "is_chunked"), [(0.01, False), (0.2, True)])
def test_products_under_vmap(density, is_chunked):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, COLUMNS)) * (rng.random((ROWS, COLUMNS)) < density)
    longest_row = np.count_nonzero(x, axis=1).max()
    assert (longest_row > CHUNK) == is_chunked
    x[:, DENSE] = rng.normal(size=(ROWS, len(DENSE)))
    matrix = sparse.csr_array(x)
    tile = sparse_tile(matrix, room_for(matrix, DENSE, longest_row))
    coef = rng.normal(size=(FITS, COLUMNS, 2))
    values = rng.normal(size=(FITS, 2, ROWS))
    chosen = np.array([40, 7, 40, 0])

    def of_fit(tile, coef, values):
        gradient = jax.grad(lambda coef: ((tile @ coef).T * values).sum())(coef)
        return tile @ coef, gradient, *tile.dense_rows_of_gram(values), tile.take_columns(chosen)

    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(of_fit, (None, 0, 0)))(tile, coef, values)
    product, gradient, border, diagonal, columns = map(np.asarray, found)
    gram = np.einsum("fcr,ri,rj->fcij", values, x, x)
    assert_allclose(product, x @ coef, atol=1e-12)
    assert_allclose(gradient, (values @ x).mT, atol=1e-12)
    assert_allclose(border, gram[:, :, DENSE], atol=1e-12)
    assert_allclose(diagonal, np.einsum("fcii->fci", gram), atol=1e-12)
    assert_allclose(columns[0], x[:, chosen])

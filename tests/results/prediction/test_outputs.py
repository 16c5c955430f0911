import jax
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxbasics as jb
from jaxbasics.results.prediction import outputs
from jaxbasics.search import blocks

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1100, 2))


@pytest.fixture(scope="module")
def fitted():
    return jb.fit(jb.LogisticRegression(), X[:60], np.arange(60) % 20)


def test_many_classes_are_reduced_a_small_block_at_a_time(fitted, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 50_000)
    logits, sizes = X @ fitted.coef.T + fitted.intercept, []
    outputs.outputs(fitted, X, lambda block: sizes.append(block.nbytes) or block)
    assert len(sizes) > 1 and max(sizes) <= 50_000
    assert_array_equal(fitted.predict(X), logits.argmax(1))
    assert_allclose(fitted.predict_proba(X), np.exp(logits) / np.exp(logits).sum(1)[:, None])


def test_tracing_a_method_points_to_apply(fitted):
    with pytest.raises(ValueError, match=r"fitted\.model\.apply"):
        jax.jit(fitted.predict)(X)


def test_sparse_rows_give_the_dense_outputs(fitted, monkeypatch):
    monkeypatch.setattr(outputs, "BLOCK_BYTES", 50_000)
    x = X * (X > 0)
    assert_allclose(outputs.outputs(fitted, sparse.csr_array(x)), fitted.decision_function(x))


def test_predict_names_a_column_far_outside_its_range_but_a_density_does_not():
    frame, far = pl.DataFrame({"age": [20.0, 50, 80]}), pl.DataFrame({"age": [540.0]})
    with pytest.warns(jb.FitWarning, match="'age' has '540.0' in row 0, far outside"):
        jb.fit(jb.LinearRegression(), frame, [1, 2, 3]).predict(far)
    assert jb.fit(jb.KernelDensity(), frame).is_anomaly(far)

"""A category with many levels stays codes, and gives the answers of its dense dummies."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, metrics, pipeline, preprocessing
from sklearn.impute import SimpleImputer

import jaxbasics as jb
from jaxbasics.engine.passes import CompiledPasses
from jaxbasics.engine.sparsity import sparsity_of

pytestmark = pytest.mark.filterwarnings("ignore:The best", "ignore:.*never saw")
ROWS, LEVELS = 1500, 260
FOLDS = np.arange(ROWS) % 2
L2 = [1e-3, 1.0, 300.0]


def postcodes(rows=ROWS, levels=LEVELS, shops=0):
    """One level is common and most are rare, so some have no claims, or are only held out."""
    rng = np.random.default_rng(0)
    share = 1 / np.arange(1, levels + 1)
    code = rng.choice(levels, rows, p=share / share.sum())
    code[:levels] = np.arange(levels)
    frame = pd.DataFrame({"age": 1e4 + rng.normal(size=rows)})
    frame["postcode"] = [f"p{each}" for each in code]
    frame["region"] = [f"r{each % 3}" for each in code]
    frame["size"] = np.where(rng.random(rows) < 0.1, np.nan, rng.exponential(size=rows))
    if shops:
        frame["shop"] = [f"s{each}" for each in rng.integers(shops, size=rows)]
    return frame, rng.normal(0, 0.5, levels)[code] + 0.4 * (frame.age.to_numpy() - 1e4)


def dummies(fitted, frame):
    """By pandas, in the order of the model's own feature names."""
    return pd.get_dummies(frame, prefix_sep="=")[fitted.schema.feature_names].to_numpy(float)


def scaled(model):
    return jb.Pipeline(jb.Imputer(), jb.StandardScaler(), model)


def peer_poisson(x, y, l2):
    last = linear_model.PoissonRegressor(alpha=l2 / len(y), solver="newton-cholesky", tol=1e-13)
    return pipeline.make_pipeline(SimpleImputer(), preprocessing.StandardScaler(), last).fit(x, y)


@pytest.mark.parametrize("shops", [0, 40])
def test_poisson_agrees_with_scikit_learn_on_the_dummies(shops, monkeypatch):
    if not shops:  # the arrow is then the whole Hessian, so no step reads the rows to multiply
        monkeypatch.setattr(CompiledPasses, "hvp", None)
    frame, signal = postcodes(shops=shops)
    y = np.random.default_rng(1).poisson(np.exp(signal - 0.5))
    result = jb.sweep(scaled(jb.PoissonRegression()), {"l2": L2}, frame, y, folds=FOLDS)
    x = dummies(result.fitted, frame)

    for l2, scores in zip(L2, result.scores, strict=True):
        for fold, score in enumerate(scores):
            train = fold != FOLDS
            predicted = peer_poisson(x[train], y[train], l2).predict(x[~train])
            assert_allclose(score, metrics.mean_poisson_deviance(y[~train], predicted), rtol=3e-4)
    peer = peer_poisson(x, y, result.best["l2"])
    assert_allclose(result.fitted.coef, peer[-1].coef_, atol=1e-8)
    assert_allclose(result.fitted.predict(frame), peer.predict(x), rtol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        scaled(jb.LogisticRegression(l2=0.1)),
        scaled(jb.PoissonRegression(l2=0.1, intercept=False)),
        jb.Pipeline(jb.Imputer(), jb.PoissonRegression(l2=0.1)),
    ],
    ids=["softmax", "no intercept", "no scaler"],
)
def test_a_weighted_fit_equals_that_of_the_dummies(model):
    frame, signal = postcodes()
    rng = np.random.default_rng(2)
    y = np.digitize(signal + rng.normal(size=ROWS), [-0.5, 0.5])
    weight = rng.integers(3, size=ROWS)
    fitted = jb.fit(model, frame, y, weight=weight)
    dense = jb.fit(model, dummies(fitted, frame), y, weight=weight)
    assert fitted.status == dense.status == "converged"
    assert_allclose(fitted.coef, dense.coef, atol=1e-6)


def test_no_stage_makes_the_dummies_dense():
    rows, levels = 12_000, 3_000
    frame, y = postcodes(rows, levels)
    tracemalloc.start()
    try:
        result = jb.sweep(scaled(jb.LinearRegression()), {"l2": [1.0, 1e3]}, frame, y, folds=2)
        result.fitted.predict(frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * rows * levels / 4


def test_the_largest_category_is_found_among_the_columns():
    rng = np.random.default_rng(0)
    rows = np.arange(4000)

    def one_hot(levels):
        return sparse.csr_array((np.ones(len(rows)), (rows, rng.integers(levels, size=len(rows)))))

    numbers = sparse.csr_array(rng.normal(size=(len(rows), 2)))
    found = sparsity_of(sparse.hstack([one_hot(150), numbers, one_hot(200)], format="csr"))
    assert_array_equal(np.flatnonzero(found.is_dense), [150, 151])
    assert found.is_level[152:].all()
    assert found.is_level.sum() < 210  # a neighbour that shares no row with them may join
    assert not found.is_arrow
    words = sparse.random_array((len(rows), 2000), density=0.002, rng=0, format="csr")
    assert not sparsity_of(words).has_category


@pytest.mark.parametrize("shops", [0, 40])
def test_a_lasso_on_many_levels_meets_the_optimality_conditions(shops):
    frame, signal = postcodes(shops=shops)
    frame = frame.drop(columns="size")
    y = np.random.default_rng(1).poisson(np.exp(signal))
    fitted = jb.fit(jb.PoissonRegression(l1=0.2), frame, y)
    slope = (fitted.predict(frame) - y) @ dummies(fitted, frame.assign(age=frame.age - 1e4))
    is_active = fitted.coef != 0
    assert fitted.status == "converged"
    assert is_active.sum() > LEVELS / 2
    assert_allclose(slope[is_active], -0.2 * np.sign(fitted.coef[is_active]), atol=1e-6)
    assert abs(slope[~is_active]).max() <= 0.2 + 1e-6

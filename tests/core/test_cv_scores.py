"""The sweep as a pure function."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_pinball_loss, mean_squared_error

import jaxbasics as jb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
Y = X @ [1.0, -2.0, 0.0] + RNG.normal(size=40)
FOLDS = jb.splits.kfold(40, 3)
PENALTIES = np.array([0.1, 3.0, 50.0])
DESCENT = jb.LogisticRegression(solver=jb.GradientDescent(steps=10))


def by_scikit_learn(penalties, weight, measure=mean_squared_error, folds=FOLDS):
    def score(l2, train, test):
        predicted = Ridge(l2).fit(X, Y, weight * train).predict(X)
        return measure(Y, predicted, sample_weight=weight * test)

    return np.array([[score(l2, *fold) for fold in zip(*folds, strict=True)] for l2 in penalties])


def test_it_composes_with_jit_vmap_and_grad(x64):
    def scores(l2, weight):
        return jb.cv_scores(jb.LinearRegression(), {"l2": l2}, X, Y, FOLDS, weight=weight)

    def with_slopes(weight):
        slopes = jax.grad(lambda l2: scores(l2, weight).sum())(PENALTIES)
        return scores(PENALTIES, weight), slopes

    bootstrap = np.random.default_rng(1).poisson(1.0, (2, 40)).astype(float)
    for weight, found, slopes in zip(
        bootstrap, *jax.jit(jax.vmap(with_slopes))(bootstrap), strict=True
    ):
        assert_allclose(found, by_scikit_learn(PENALTIES, weight) / 2, rtol=1e-8)
        above, below = (by_scikit_learn(PENALTIES + h, weight).sum(1) / 2 for h in (1e-4, -1e-4))
        assert_allclose(slopes, (above - below) / 2e-4, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")
@pytest.mark.parametrize(
    "grid",
    [
        collections.OrderedDict(learning_rate=[0.1, 1.0, 1e4], l2=[0.5, 5.0]),
        [{"learning_rate": [0.1, 1.0, 1e4]}, {"l2": [0.5, 5.0], "learning_rate": 0.3}, {}],
    ],
    ids=["product", "list"],
)
def test_it_agrees_with_the_verb_in_order_and_in_failures(grid):
    pure = jax.jit(lambda grid: jb.cv_scores(DESCENT, grid, X, Y > 0, FOLDS, metric="brier"))
    expected = jb.sweep(DESCENT, grid, X, Y > 0, folds=FOLDS, metric="brier").scores
    assert np.isnan(expected).any()
    assert_allclose(pure(grid), expected, rtol=1e-4)


def test_a_metric_takes_the_quantile_of_a_traced_model_and_a_split_is_one_fold():
    class Skewed(jb.LinearRegression):
        quantile: float = jb.continuous(0.5)

    split = jb.splits.train_test(40, validation=0.3)
    pure = jax.jit(jb.cv_scores, static_argnames="metric")
    found = pure(Skewed(quantile=0.9), {"l2": PENALTIES}, X, Y, split, metric="pinball")

    def pinball(*pair, sample_weight):
        return mean_pinball_loss(*pair, sample_weight=sample_weight, alpha=0.9)

    fold = [np.isin(np.arange(40), part)[None] for part in (split.train, split.validation)]
    assert_allclose(found, by_scikit_learn(PENALTIES, np.ones(40), pinball, fold), rtol=1e-4)


@pytest.mark.parametrize(
    ("grid", "metric", "words"),
    [
        ({"steps": [1, 2]}, None, "not a continuous setting"),
        ({"l2": 1.0}, None, "one or more numbers"),
        ({"l1": [None, 1.0]}, None, "one or more numbers"),
        ({"solver": [jb.AutoSolver()]}, None, "one or more numbers"),
        ([{"l2": 1.0}, {"l2": jnp.ones(3)}], None, "one shape"),
        (None, None, "default grid"),
        ({}, "mse", "not a metric for classification"),
    ],
)
def test_what_vmap_cannot_do_is_refused(grid, metric, words):
    with pytest.raises(ValueError, match=words):
        jb.cv_scores(DESCENT, grid, X, Y > 0, FOLDS, metric=metric)

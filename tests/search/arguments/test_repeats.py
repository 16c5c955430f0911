"""Seeds as repeats, repeated k-fold, and one fixed split."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import sem, uniform
from sklearn.linear_model import Ridge

import jaxbasics as jb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = X @ [1.0, -1.0, 0.5] + RNG.normal(size=60)


class Gamble(jb.Estimator):
    """It misses a target of zero by 1 + risk · luck, where the seed is the luck."""

    task = "regression"
    risk: float = jb.continuous(0.0)
    seed: float = jb.continuous(0.0)

    def solve(self, x, y=None, *, weight=None, key=None):
        return jnp.asarray(1 + self.risk * self.seed), jb.Info()

    def apply(self, params, x):
        return jnp.full(len(x), params)


GRID = {"seed": [-1, 0, 1], "risk": [0.1, 0.9]}
NOISE = Y / 100


def errors(folds):
    """(risks, folds, seeds)"""
    guesses = 1 + np.outer(GRID["risk"], GRID["seed"])
    squares = (guesses[..., None] - NOISE) ** 2
    return np.einsum("rsn,fn->rfs", squares, folds / folds.sum(1, keepdims=True, dtype=float))


def test_the_best_mean_over_seeds_wins_and_not_the_luckiest_seed():
    assert jb.sweep(Gamble(), {"seed": [-1, 1], "risk": [0.1, 0.9]}, X, NOISE).best["risk"] == 0.9
    result = jb.sweep(Gamble(), GRID, X, NOISE, average="seed")
    expected = errors(result.folds.test)
    assert result.best == {"risk": 0.1}
    assert_allclose(result.repeat_scores, expected)
    assert_allclose(result.scores, expected.mean(2))
    assert_allclose(result.train_scores, errors(result.folds.train).mean(2))
    assert result.table().columns == ["risk", "mse_mean", "mse_se", "status"]
    assert_allclose(result.table()["mse_se"], sem(expected.mean(2), axis=1))


def test_with_one_split_the_seeds_give_the_standard_error():
    result = jb.sweep(Gamble(), GRID, X, NOISE, average="seed", folds=jb.splits.train_test(60))
    assert_allclose(result.standard_error, sem(errors(result.folds.test)[:, 0], axis=1))


def test_each_drawn_candidate_gets_every_seed():
    result = jb.sweep(Gamble(), GRID | {"risk": uniform()}, X, NOISE, average="seed", samples=2)
    assert result.repeat_scores.shape == (2, 5, 3)
    with pytest.raises(ValueError, match="not a key of the grid"):
        jb.sweep(Gamble(), {"risk": [0.1]}, X, NOISE, average="seed")


def test_repeated_folds_are_different_partitions():
    labels, groups = np.arange(60) % 4 == 0, np.arange(60) // 5
    folds = jb.splits.repeated(60, 3, 4, stratify=labels, seed=7)
    assert_array_equal(folds.test[:3], jb.splits.stratified(labels, 3, seed=7).test)
    assert_array_equal(folds.test.reshape(4, 3, 60).sum(1), 1)
    assert_array_equal(folds.train + folds.test, 1)
    assert_array_equal(folds.test @ labels, 5)
    assert len(np.unique(folds.test, axis=0)) == 12
    together = jb.splits.repeated(60, 3, 2, groups=groups).test.reshape(6, 12, 5)
    assert not np.ptp(together, axis=2).any()


def test_repeating_the_folds_does_not_shrink_the_standard_error():
    folds = jb.splits.kfold(60, 5)
    ten_times = jax.tree.map(lambda part: np.tile(part, (10, 1)), folds)
    once, often = (jb.sweep(Gamble(), {}, X, NOISE, folds=each) for each in (folds, ten_times))
    assert_allclose(often.standard_error, once.standard_error * np.sqrt(40 / 49))


@pytest.mark.parametrize("validation", [0.0, 0.3])
def test_a_split_says_what_fitted_saw_and_offers_the_model_that_did_not(validation):
    split = jb.splits.train_test(60, test=0.2, validation=validation)
    held_out = split.validation if validation else split.test
    result = jb.sweep(jb.LinearRegression(), {"l2": [2.0]}, X, Y, folds=split)

    peer = Ridge(2.0).fit(X[split.train], Y[split.train])
    assert_allclose(result.best_score, np.mean((peer.predict(X) - Y)[held_out] ** 2), rtol=1e-6)
    assert_allclose(result.fitted_on_fold().coef, peer.coef_)

    both = np.r_[split.train, held_out]
    with pytest.warns(jb.FitWarning, match="held-out rows too.*fitted_on_fold"):
        assert_allclose(result.fitted.coef, Ridge(2.0).fit(X[both], Y[both]).coef_)
    with pytest.raises(ValueError, match="fold is 1"):
        result.fitted_on_fold(1)
    with pytest.raises(ValueError, match="divides 60 rows, but there are 50"):
        jb.sweep(jb.LinearRegression(), {}, X[:50], Y[:50], folds=split)


def test_tune_never_sees_the_test_rows_of_a_split():
    split = jb.splits.train_test(60, test=0.2, validation=0.3)
    tuned = jb.tune(jb.LinearRegression(), "l2", X, Y, folds=split)
    both = np.r_[split.train, split.validation]
    with pytest.warns(jb.FitWarning, match="held-out rows too"):
        assert_allclose(tuned.fitted.coef, Ridge(tuned.best["l2"]).fit(X[both], Y[both]).coef_)

"""A penalty for each target, and permutation tests."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Ridge

import jaxbasics as jb
from jaxbasics.verbs import permutation_test as verb

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 12))
Y = X @ RNG.normal(size=(12, 4)) * [0.02, 0.2, 1, 0.5] + RNG.normal(size=(90, 4))
GRID = {"l2": np.logspace(-1, 3, 5)}


@pytest.mark.parametrize(
    ("model", "grid", "y", "metric"),
    [
        (jb.LinearRegression(), GRID, Y, "r2"),
        (jb.LinearRegression(), {"l1": [1, 10, 40]}, Y, None),
        (jb.PoissonRegression(), GRID, np.floor(np.exp(Y / 3)), None),
    ],
)
def test_each_target_gets_what_its_own_sweep_would(model, grid, y, metric, tmp_path):
    model = jb.Pipeline(jb.StandardScaler(), model)
    result = jb.sweep(model, grid, X, y, select="each_target", metric=metric)
    alone = [jb.sweep(model, grid, X, column, metric=metric) for column in y.T]
    assert_allclose(result.target_scores, np.stack([each.scores for each in alone], -1), rtol=1e-3)
    assert result.target_best_index.tolist() == [each.best_index for each in alone]
    assert len(set(result.target_best_index)) > 1
    assert result.best_score == pytest.approx(np.mean([each.best_score for each in alone]), 1e-3)
    result.fitted.save(tmp_path / "model")
    expected = np.stack([each.fitted.predict(X) for each in alone], -1)
    assert_allclose(jb.load(tmp_path / "model").predict(X), expected, atol=1e-7)
    assert len(result.table()) == len(result.candidates)
    assert len(result.out_of_fold().rows) == len(X)


def test_a_penalty_for_each_target_is_scikit_learns_vector_of_alphas(x64):
    l2 = np.array([0.1, 1, 10, 100])
    model, expected = jb.LinearRegression(l2=l2[:, None]), Ridge(l2).fit(X, Y).coef_
    assert_allclose(jb.fit(model, X, Y).coef, expected)
    assert_allclose(model.solve(X, Y)[0].coef, expected)


@pytest.mark.parametrize(
    ("model", "grid", "y", "message"),
    [
        (jb.LinearRegression(), GRID, Y[:, 0], "two or more"),
        (jb.HuberRegression(), {"delta": [1, 2]}, Y, "only l1 and l2"),
        (jb.KNeighborsRegressor(), {"k": [1, 2]}, Y, "linear regressions"),
    ],
)
def test_each_target_says_what_it_needs(model, grid, y, message):
    with pytest.raises(ValueError, match=message):
        jb.sweep(model, grid, X, y, select="each_target")


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (jb.LinearRegression(), Y[:, 2]),
        (jb.LinearRegression(), Y),
        (jb.LogisticRegression(), Y[:, 2] > 0),
        (jb.LogisticRegression(), np.digitize(Y[:, 2], [-1, 1])),
    ],
)
def test_shuffles_in_a_batch_equal_whole_searches(model, y, monkeypatch):
    batched = jb.permutation_test(model, GRID, X, y, permutations=6)
    assert batched.score == jb.sweep(model, GRID, X, y).best_score
    assert batched.p_value == 1 / 7
    monkeypatch.setattr(verb, "_in_one_batch", lambda *_: False)
    looped = jb.permutation_test(model, GRID, X, y, permutations=6)
    assert_allclose(batched.null_scores, looped.null_scores, rtol=1e-3)
    assert batched.plot().axes[0].get_xlabel() == batched.metric


@pytest.mark.parametrize("model", [jb.LinearRegression(), jb.LogisticRegression()])
def test_p_values_are_uniform_on_noise(model):
    found = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(40, 4)), rng.normal(size=40)
        y = y > 0 if model.task == "classification" else y
        options = {"permutations": 39, "folds": 2, "seed": seed}
        found.append(
            jb.permutation_test(model, {"l2": [1, 30]}, x, y, **options).p_value - rng.random() / 40
        )
    assert stats.kstest(found, "uniform").pvalue > 0.01


def test_targets_stay_in_their_groups():
    groups = np.arange(90) // 9
    x, y = np.c_[groups, X], 10.0 * groups + RNG.normal(size=90)
    within = jb.permutation_test(jb.LinearRegression(), {}, x, y, groups=groups, permutations=19)
    assert within.null_scores.max() < 5


def test_an_exposure_moves_with_its_rate():
    found = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        exposure = np.exp(1.5 * rng.normal(size=90))
        rate, options = rng.poisson(exposure) / exposure, {"permutations": 4, "folds": 2}
        model = jb.PoissonRegression(l2=1.0)
        found.append(jb.permutation_test(model, {}, X[:, :3], rate, weight=exposure, **options))
    assert np.mean([each.p_value for each in found]) > 0.35


def test_each_target_has_a_checkpoint_of_its_own(tmp_path):
    arguments, path = (jb.LinearRegression(), GRID, X, Y), tmp_path / "checkpoint"
    first, again = (jb.sweep(*arguments, select="each_target", checkpoint=path) for _ in range(2))
    assert_allclose(again.target_scores, first.target_scores)
    assert again.coefficient_path().coef.shape == (5, 4, 12)
    with pytest.raises(ValueError, match="other settings"):
        jb.sweep(*arguments, checkpoint=path)

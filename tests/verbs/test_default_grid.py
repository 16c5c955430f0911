"""Default grids follow the unit of the weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbasics as jb
from jaxbasics.data.dataset import read_dataset
from jaxbasics.verbs.default_grid import default_grid

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 8))
Y = 0.4 * X[:, 0] + RNG.normal(size=60)
WEIGHT = np.resize([0.5, 0, 1.5], 60)  # those that count have a mean of 1
RIDGE = jb.LinearRegression()


def grid_of(model, y, **options):
    return default_grid(*read_dataset(model, X, y, **options))


@pytest.mark.parametrize(
    ("model", "y", "key", "factor"),
    [
        (jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression()), Y > 0, "l2", 1e6),
        (jb.LinearSVM(), Y > 0, "l2", 1e6),
        (jb.PoissonRegression(), np.exp(Y), "l2", 1e6),
        (jb.LinearRegression(l1=1), Y, "l1", 1e6),
        (jb.MLPRegressor(), Y, "l2", 1e6),
        (jb.MLPRegressor(), Y, "epochs", 1),
        (jb.KernelDensity(), None, "bandwidth", 1),
    ],
)
def test_only_penalties_follow_the_weights(model, y, key, factor):
    plain, heavy = (grid_of(model, y, weight=unit * WEIGHT)[key] for unit in (1, 1e6))
    assert_allclose(heavy, factor * np.array(plain))


@pytest.mark.parametrize("options", [{}, {"weight": WEIGHT > 0}, {"class_weight": "balanced"}])
def test_weights_of_one_keep_the_models_own_grid(options):
    assert_array_equal(
        grid_of(jb.LogisticRegression(), Y > 1, **options)["l2"], np.logspace(-3, 5, 81)
    )


@pytest.mark.parametrize(
    "score",
    [
        lambda weight: jb.sweep(RIDGE, None, X, Y, weight=weight).mean,
        lambda weight: jb.nested_cv(RIDGE, None, X, Y, weight=weight, folds=2).scores,
        lambda weight: jb.tune(RIDGE, "l2", X, Y, weight=weight).best_score,
    ],
)
def test_scores_do_not_depend_on_the_unit_of_the_weights(score):
    assert_allclose(score(1e40 * WEIGHT), score(WEIGHT), rtol=1e-3)


def test_a_checkpoint_of_the_grid_for_unit_weights_resumes(tmp_path):
    options = {"weight": 50 * WEIGHT, "checkpoint": tmp_path / "checkpoint"}
    begun = jb.sweep(RIDGE, {"l2": np.logspace(-3, 5, 81)}, X, Y, **options)
    resumed = jb.sweep(RIDGE, None, X, Y, **options)
    assert resumed.candidates == begun.candidates
    assert_array_equal(resumed.scores, begun.scores)
    with pytest.raises(ValueError, match="other data"):
        jb.sweep(RIDGE, None, X, -Y, **options)

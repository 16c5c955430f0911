"""Every family on seeded hard tables: the sweep, the fit and the pure `solve` reach one optimum."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

import jaxbasics as jb

pytestmark = pytest.mark.filterwarnings("ignore:The best")
ROWS = 90
FOLDS = np.arange(ROWS) % 3


def amounts(rng, z):
    return rng.gamma(50, np.exp(z) * 1e3)


def values(rng, z):
    return 1e4 + z + 0.1 * rng.standard_t(2, ROWS)


def two_classes(rng, z):
    return (2 * z + rng.logistic(size=ROWS) > 0) * 1.0


# A model, a way to draw its targets, and its loss in NumPy, up to a constant.
FAMILIES = {
    "squared": (jb.LinearRegression(), values, lambda z, y: (z - y) ** 2 / 2),
    "logistic": (jb.LogisticRegression(), two_classes, lambda z, y: np.logaddexp(0, z) - y * z),
    "softmax": (
        jb.LogisticRegression(),
        lambda rng, z: np.eye(3)[np.digitize(z + rng.normal(size=ROWS), [-0.5, 0.5])],
        lambda z, y: np.logaddexp.reduce(z, axis=1) - (y * z).sum(1),
    ),
    "poisson": (
        jb.PoissonRegression(),
        lambda rng, z: rng.poisson(100 * np.exp(z)) * 1.0,
        lambda z, y: np.exp(z) - y * z,
    ),
    "gamma": (jb.GammaRegression(), amounts, lambda z, y: z + y * np.exp(-z)),
    "tweedie": (
        jb.TweedieRegression(power=1.5),
        lambda rng, z: rng.gamma(2, np.exp(z)) * (rng.random(ROWS) < 0.7),
        lambda z, y: 2 * np.exp(z / 2) + 2 * y * np.exp(-z / 2),
    ),
    "huber": (
        jb.HuberRegression(delta=0.2),
        values,
        lambda z, y: np.where(abs(z - y) < 0.2, (z - y) ** 2 / 2, 0.2 * (abs(z - y) - 0.1)),
    ),
    "quantile": (
        jb.QuantileRegression(quantile=0.8),
        values,
        lambda z, y: (y - z) * (0.8 - (y < z)),
    ),
    "svm": (jb.LinearSVM(), two_classes, lambda z, y: np.maximum(1 - (2 * y - 1) * z, 0)),
}
PENALISED = [(name, "l2") for name in FAMILIES] + [(name, "l1") for name in list(FAMILIES)[:-1]]


def hard_table(family, seed):
    """Near twins, a rare dummy, wild units, an offset, and uneven weights, some of them zero."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, 5))
    x[:, 1] = x[:, 0] + 0.01 * x[:, 1]
    x[:, 4] = np.arange(ROWS) < 4
    y = FAMILIES[family][1](rng, x @ [0.7, 0, -0.6, 0.3, 0])
    weight = np.exp(rng.normal(size=ROWS)) * (np.arange(ROWS) % 7 < 6)
    return x * [1, 1, 1e3, 0.1, 1] + [0, 0, 0, 1e3, 0], y, weight


def labels(y):
    return y.argmax(1) if y.ndim > 1 else y


@pytest.mark.parametrize(("family", "penalty"), PENALISED)
def test_solve_equals_fit_and_no_nearby_point_is_lower(family, penalty, x64):
    (model, _, loss), (x, y, weight) = FAMILIES[family], hard_table(family, 0)
    l2, l1 = (0.5, 0.0) if penalty == "l2" else (0.0, 0.5)
    model = model.replace(**{"l2": 0.0, penalty: 0.5})
    fitted = jb.fit(model, x, labels(y), weight=weight)
    params, info = model.solve(x, y, weight=weight)
    assert fitted.status == "converged"
    assert info.status == jb.Status.CONVERGED
    logits = np.asarray(model.apply(fitted.params, x))
    assert_allclose(model.apply(params, x), logits, atol=1e-5)

    # SciPy's search starts from our answer, with every column centred and of unit spread.
    spread, shape = x.std(0), (6, *y.shape[1:])
    design = np.c_[(x - x.mean(0)) / spread, np.ones(ROWS)]

    def objective(move):
        move = move.reshape(shape)
        coef = fitted.coef + move[:-1].T / spread
        penalties = l2 * (coef**2).sum() / 2 + l1 * abs(coef).sum()
        return weight @ loss(logits + design @ move, y) + penalties

    start = np.zeros(shape).ravel()
    lowest = optimize.minimize(objective, start, method="Powell", options={"maxfev": 3000}).fun
    assert objective(start) - lowest < 1e-6


@pytest.mark.parametrize(("family", "penalty"), PENALISED)
def test_a_sweep_is_within_a_thousandth_of_exact_fits(family, penalty):
    model, grid = FAMILIES[family][0].replace(l2=float(penalty == "l2")), np.logspace(2, -2, 9)
    for seed in range(2):
        x, y, weight = hard_table(family, seed)
        result = jb.sweep(model, {penalty: grid}, x, labels(y), weight=weight, folds=FOLDS)
        (metric,) = result._metrics
        assert (result.status == "converged").all()
        for candidate, mean in zip(result.candidates[::4], result.mean[::4], strict=True):
            scores = []
            for test in (fold == FOLDS for fold in range(3)):
                fitted = jb.fit(model.replace(**candidate), x, labels(y), weight=weight * ~test)
                output = fitted.predict if model.task == "regression" else fitted.decision_function
                with jax.enable_x64(True):
                    scores.append(float(metric(output(x[test]), y[test], weight[test])))
            assert mean == pytest.approx(np.mean(scores), rel=1e-3)


def test_a_tweedie_fit_that_may_be_a_local_minimum_is_flagged(x64):
    rng = np.random.default_rng(51)
    x = rng.normal(size=(20, 3))
    y = rng.gamma(0.5, 2 * np.exp(x[:, 0]))
    model = jb.TweedieRegression(power=3.0)
    with pytest.warns(jb.FitWarning, match="local minimum"):
        fitted = jb.fit(model, x, y)
    peer = TweedieRegressor(power=3, alpha=0, link="log", tol=1e-10, max_iter=5000).fit(x, y)
    ours, theirs = (mean_tweedie_deviance(y, each.predict(x), power=3) for each in (fitted, peer))
    assert theirs < ours, "there is indeed a lower minimum"
    assert model.solve(x, y)[1].status == jb.Status.DEGENERATE


def test_a_linear_fit_checks_its_seed():
    with pytest.raises(ValueError, match="seed"):
        jb.fit(jb.LinearRegression(), np.eye(4), np.arange(4.0), seed=-1)


@pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")
def test_short_steps_on_nearly_dependent_columns_are_not_convergence():
    """Without an intercept, columns far from the origin differ only in their last digits."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 4))
    y, far = rng.gamma(50, np.exp(x[:, 0] - x[:, 1])), x + [[3e8, 3e8, 0, 0]]
    model = jb.GammaRegression(intercept=False)
    result = jb.sweep(model, {"l2": [0.0]}, far, y, folds=FOLDS)
    # These columns have the same span, and are far from dependent.
    plain = np.c_[far[:, 0] / 3e8, far[:, 0] - far[:, 1], x[:, 2:]]
    exact = jb.sweep(model, {"l2": [0.0]}, plain, y, folds=FOLDS)
    is_right = np.isclose(result.scores, exact.scores, rtol=1e-3)
    assert (is_right | (result.status == "step limit")).all()


def test_a_tiny_penalty_chooses_among_a_medians_many_optima():
    """Any slope from 1 to 3 has the least loss, so the penalty must pick the smallest."""
    x, y = np.ones((40, 1)), np.repeat([1.0, 3.0], 20)
    fitted = jb.fit(jb.QuantileRegression(l2=1e-9, intercept=False), x, y)
    assert fitted.coef[0] == pytest.approx(1, abs=1e-3)


def test_the_rounding_of_a_scalers_means_is_no_intercept():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 50)), rng.gamma(2, 1e4, 30)
    model = jb.Pipeline(jb.StandardScaler(), jb.GammaRegression(intercept=False))
    l2, folds = 0.1 * np.linspace(1, 2, 50), FOLDS[:30]
    result = jb.sweep(model, [{"l2": l2}], x, y, folds=folds)
    for fold, score in enumerate(result.scores[0]):
        test = folds == fold
        predicted = jb.fit(model.replace(l2=l2), x[~test], y[~test]).predict(x[test])
        assert score == pytest.approx(mean_tweedie_deviance(y[test], predicted, power=2), rel=1e-3)

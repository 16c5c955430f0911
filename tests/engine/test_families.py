"""Counts, costs, outliers and quantiles, against published values and scikit-learn."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn import linear_model, metrics

import jaxbasics as jb

pytestmark = pytest.mark.filterwarnings("ignore:The best")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(240, 4))
MEAN = np.exp(X @ [0.5, -0.3, 0, 0.2] + 1)
COUNTS, COSTS = RNG.poisson(MEAN).astype(float), RNG.gamma(3, MEAN / 3)
WEIGHT, FOLDS = RNG.uniform(0.5, 2, 240), np.arange(240) % 3
FAMILIES = [
    (jb.PoissonRegression(), 1, COUNTS),
    (jb.GammaRegression(), 2, COSTS),
    (jb.TweedieRegression(power=1.3), 1.3, COSTS * (COUNTS > 0)),
    (jb.TweedieRegression(power=3.0), 3, COSTS),
]


def theirs(power, l2, x, y, weight):
    model = linear_model.TweedieRegressor(power=power, link="log", alpha=l2 / weight.sum())
    return model.set_params(solver="newton-cholesky", tol=1e-11).fit(x, y, weight)


@pytest.mark.filterwarnings("ignore:The inner solver", "ignore:Line search")
@pytest.mark.parametrize(("model", "power", "y"), FAMILIES)
def test_sweeps_match_scikit_learn(model, power, y):
    grid = np.logspace(3, -1, 25)
    result = jb.sweep(model, {"l2": grid}, X, y, weight=WEIGHT, folds=FOLDS, metric=None)
    for l2, scores in zip(grid[::8], result.scores[::8], strict=True):
        test = FOLDS == 0
        predicted = theirs(power, l2, X[~test], y[~test], WEIGHT[~test]).predict(X[test])
        options = {"power": power, "sample_weight": WEIGHT[test]}
        assert scores[0] == pytest.approx(
            metrics.mean_tweedie_deviance(y[test], predicted, **options), rel=1e-3
        )
    expected = theirs(power, result.best["l2"], X, y, WEIGHT)
    assert_allclose(result.fitted.predict(X), expected.predict(X), rtol=1e-5)


def test_powers_are_compared_on_the_models_own():
    result = jb.sweep(jb.TweedieRegression(power=1.2), {"power": [1, 2]}, X, COSTS, folds=FOLDS)
    test = FOLDS == 0
    for power, scores in zip([1, 2], result.scores, strict=True):
        predicted = theirs(power, 0, X[~test], COSTS[~test], np.ones(160)).predict(X[test])
        expected = metrics.mean_tweedie_deviance(COSTS[test], predicted, power=1.2)
        assert scores[0] == pytest.approx(expected, rel=1e-3)


def test_the_insurance_claims_match_r(data):
    table = pd.read_csv(data / "families/insurance.csv", dtype={"District": str})
    x = pd.get_dummies(table[["District", "Group", "Age"]])
    x = x.drop(columns=["District_1", "Group_<1l", "Age_<25"]).astype(float)
    claims, holders = table["Claims"].to_numpy(), table["Holders"].to_numpy()
    fitted = jb.fit(jb.PoissonRegression(), x.to_numpy(), claims / holders, weight=holders)
    expected = fitted.predict(x.to_numpy()) * holders
    assert 64 * metrics.mean_poisson_deviance(claims, expected) == pytest.approx(51.42, abs=0.005)
    summary = fitted.summary()
    terms = [1 + x.columns.get_loc(name) for name in ("Age_>35", "Group_>2l")]
    assert_allclose(summary.coefficient[terms], [-0.5367, 0.5634], atol=5e-5)
    assert_allclose(summary.standard_error[terms], [0.0700, 0.0723], atol=5e-5)
    assert summary.by_column()["rate_ratio"][terms[0] - 1] == pytest.approx(np.exp(-0.5367), 1e-4)


def test_doctor_visits_are_overdispersed(data):
    table = pd.read_csv(data / "families/doctor_visits.csv")
    y = table.pop("visits").to_numpy()
    x = pd.get_dummies(table.assign(square=table["age"] ** 2), drop_first=True).astype(float)
    with pytest.warns(jb.FitWarning, match="overdispersed"):
        summary = jb.fit(jb.PoissonRegression(), x.to_numpy(), y).summary()
    terms = [1 + x.columns.get_loc(name) for name in ("illness", "reduced")]
    assert_allclose(summary.coefficient[terms], [0.1869, 0.1268], atol=5e-5)
    assert_allclose(summary.standard_error[terms], [0.0183, 0.0050], atol=5e-5)
    assert summary.dispersion == pytest.approx(1.328, abs=5e-4)
    quasi = jb.fit(jb.TweedieRegression(power=1), x.to_numpy(), y).summary()
    assert_allclose(quasi.standard_error, summary.standard_error * summary.dispersion**0.5)


def test_gamma_errors_use_the_pearson_dispersion():
    fitted, design = jb.fit(jb.GammaRegression(), X, COSTS), np.c_[np.ones(240), X]
    dispersion = ((COSTS / fitted.predict(X) - 1) ** 2).sum() / 235
    expected = np.sqrt(dispersion * np.linalg.inv(design.T @ design).diagonal())
    assert_allclose(fitted.summary().standard_error, expected)


@pytest.mark.parametrize(
    ("file", "target", "model", "expected"),
    [
        ("engel", "foodexp", jb.QuantileRegression(quantile=0.1), [110.14157, 0.40177]),
        ("engel", "foodexp", jb.QuantileRegression(), [81.48225, 0.56018]),
        ("engel", "foodexp", jb.QuantileRegression(quantile=0.9), [67.35087, 0.68630]),
        ("stackloss", -1, jb.QuantileRegression(), [-39.68986, 0.83188, 0.57391, -0.06087]),
        ("stackloss", -1, jb.HuberRegression(delta=3.2825), [-41.0265, 0.8294, 0.9261, -0.1278]),
    ],
)
def test_robust_fits_match_r(data, file, target, model, expected):
    table = pd.read_csv(data / f"families/{file}.csv")
    y = table.pop(table.columns[target] if target == -1 else target).to_numpy()
    fitted = jb.fit(model, table.to_numpy(), y)
    assert_allclose([fitted.intercept, *fitted.coef], expected, rtol=1e-5, atol=1e-4)


def test_l1_quantiles_match_scikit_learn():
    fitted = jb.fit(jb.QuantileRegression(quantile=0.8, l1=12.0), X, COSTS, weight=WEIGHT)
    expected = linear_model.QuantileRegressor(quantile=0.8, alpha=12 / WEIGHT.sum())
    assert_allclose(fitted.coef, expected.fit(X, COSTS, WEIGHT).coef_, rtol=1e-5)  # exact zeros


def log_cosh(logits, targets):
    return jnp.logaddexp(logits - targets, targets - logits)


def test_a_users_loss_is_minimised_swept_and_tuned():
    def cost(theta):
        error = X @ theta[:-1] + theta[-1] - COSTS
        return np.logaddexp(error, -error).sum() + theta[:-1] @ theta[:-1]

    model = jb.LinearRegression(loss=log_cosh, l2=2.0)
    fitted = jb.fit(model, X, COSTS)
    assert_allclose([*fitted.coef, fitted.intercept], minimize(cost, np.zeros(5)).x, atol=1e-5)
    swept = jb.sweep(model, {"l2": np.logspace(-3, 3, 60)}, X, COSTS)
    assert jb.tune(model, "l2", X, COSTS).best_score == pytest.approx(swept.best_score, rel=1e-3)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (jb.TweedieRegression(l2=3.0), "power"),
        (jb.HuberRegression(), "delta"),
        (jb.PoissonRegression(l1=9.0), "l1"),
    ],
)
def test_the_cross_validated_loss_has_the_right_slope(x64, model, name):
    folds, value = jb.splits.kfold(240, 2), getattr(model, name)
    loss = jax.jit(
        jax.value_and_grad(lambda v: jb.cv_loss(model.replace(**{name: v}), X, COUNTS, folds))
    )
    assert_allclose(loss(value)[1], (loss(value + 1e-5)[0] - loss(value - 1e-5)[0]) / 2e-5, 1e-4)


def test_a_target_out_of_range_is_refused_with_its_row():
    with pytest.raises(ValueError, match=f"above zero.* row {(COUNTS == 0).argmax()}: 0"):
        jb.sweep(jb.TweedieRegression(), {"power": [1.5, 2]}, X, COUNTS)
    with pytest.raises(ValueError, match=r"zero or more.* row 7: -1"):
        jb.fit(jb.PoissonRegression(), X, np.where(np.arange(240) == 7, -1, COUNTS))


def test_counts_in_the_millions_and_a_first_step_that_overflows():
    x = np.c_[X, np.arange(240) < 6]
    y = RNG.poisson(MEAN * np.where(x[:, -1], 1e9, 1e3)).astype(float)
    result = jb.sweep(jb.PoissonRegression(), {"l2": [0.1, 1]}, x, y, folds=FOLDS)
    assert (result.status == "converged").all()
    assert_allclose(result.fitted.coef, [0.5, -0.3, 0, 0.2, np.log(1e6)], atol=5e-3)
    fitted = jb.fit(jb.PoissonRegression(l2=1.0), x[FOLDS != 0], y[FOLDS != 0])
    expected = metrics.mean_poisson_deviance(y[FOLDS == 0], fitted.predict(x[FOLDS == 0]))
    assert result.scores[1, 0] == pytest.approx(expected, rel=1e-3)


def test_a_fold_of_zeros_gets_a_status():
    with pytest.warns(jb.FitWarning, match="zero in all the training rows"):
        result = jb.sweep(
            jb.PoissonRegression(), {"l2": [1]}, X, COUNTS * (FOLDS == 0), folds=FOLDS
        )
    assert result.status.tolist() == [["degenerate", "converged", "converged"]]


def test_a_target_far_from_zero_scores_as_it_does_near_it():
    near, far = (jb.sweep(jb.HuberRegression(), {"l2": [1, 30]}, X, COSTS + d) for d in (0, 1e8))
    assert_allclose(far.scores, near.scores, rtol=1e-3)


def test_a_quantile_that_all_candidates_share_scores_them():
    in_grid = jb.sweep(jb.QuantileRegression(), {"quantile": [0.9], "l2": [1, 9]}, X, COSTS)
    in_model = jb.sweep(jb.QuantileRegression(quantile=0.9), {"l2": [1, 9]}, X, COSTS)
    assert_allclose(in_grid.scores, in_model.scores)


def test_a_power_is_tuned_below_two_if_there_are_zeros():
    assert (
        1 <= jb.tune(jb.TweedieRegression(), "power", X, COUNTS, folds=2, steps=1).best["power"] < 2
    )


def test_a_delta_far_below_the_errors_gives_nearly_the_median():
    result = jb.sweep(jb.HuberRegression(), {"l2": [0, 1e-9]}, X, 1e5 * COSTS, folds=FOLDS)
    assert (result.status == "converged").all()
    median = jb.fit(jb.QuantileRegression(), X, 1e5 * COSTS)
    assert_allclose(result.fitted.coef, median.coef, atol=20)


def test_a_loss_in_numpy_is_told_what_to_use():
    with pytest.raises(ValueError, match=r"jax\.numpy"):
        jb.fit(jb.LinearRegression(loss=lambda z, y: np.cosh(z - y)), X, COSTS)

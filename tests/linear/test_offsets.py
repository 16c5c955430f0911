"""An offset in the solvers, against statsmodels, SciPy and the fit of shifted targets."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special

import jaxbasics as jb

ROWS = 120
RNG = np.random.default_rng(0)
X, OFFSET = RNG.normal(size=(ROWS, 3)), RNG.normal(size=ROWS)
LOGITS = X @ [0.5, -0.3, 0.0] + OFFSET
COUNTS = RNG.poisson(np.exp(LOGITS)).astype(float)
LABELS = 1.0 * (RNG.random(ROWS) < special.expit(LOGITS))
VALUES = LOGITS + RNG.normal(size=ROWS)


def theta_of(fit):
    return np.r_[fit.intercept, fit.coef]


@pytest.mark.parametrize(
    ("model", "y", "family"),
    [
        (jb.PoissonRegression(), COUNTS, sm.families.Poisson()),
        (jb.LogisticRegression(l2=0), LABELS, sm.families.Binomial()),
        (jb.LinearRegression(), VALUES, sm.families.Gaussian()),
    ],
)
def test_a_fit_matches_statsmodels(model, y, family):
    peer = sm.GLM(y, sm.add_constant(X), family, offset=OFFSET).fit(tol=1e-12)
    fitted = jb.fit(model, X, y, offset=OFFSET)
    assert_allclose(theta_of(fitted), peer.params, atol=1e-7)
    assert_allclose(fitted.summary().standard_error, peer.bse, rtol=1e-5)


@pytest.mark.parametrize(
    "model",
    [jb.QuantileRegression(quantile=0.3, l2=1), jb.HuberRegression(), jb.LinearRegression(l1=9.0)],
)
def test_without_a_link_an_offset_is_a_shift_of_the_targets(model):
    offset = 1000 * OFFSET
    found, shifted = jb.fit(model, X, VALUES + offset, offset=offset), jb.fit(model, X, VALUES)
    assert_allclose(theta_of(found), theta_of(shifted), atol=1e-6)


def test_the_hinge_loss_reaches_the_optimum_of_its_dual(x64):
    sign = 2 * LABELS - 1
    margins, signed = 1 - sign * OFFSET, X * sign[:, None]
    dual = optimize.minimize(
        lambda a: (signed.T @ a) @ (signed.T @ a) / 2 - margins @ a,
        np.zeros(ROWS),
        jac=lambda a: signed @ (signed.T @ a) - margins,
        bounds=[(0, 1)] * ROWS,
        constraints={"type": "eq", "fun": lambda a: sign @ a, "jac": lambda a: sign},
        options={"ftol": 1e-12, "maxiter": 500},
    )
    fitted = jb.fit(jb.LinearSVM(), X, LABELS, offset=OFFSET)
    reached = ROWS * fitted.model.objective(fitted.params, X, LABELS, offset=OFFSET)
    assert_allclose(reached, -dual.fun, rtol=1e-6)


def test_a_softmax_takes_an_offset_for_each_class():
    offset, labels = np.random.default_rng(1).normal(size=(ROWS, 3)), np.arange(ROWS) % 3
    fitted = jb.fit(jb.LogisticRegression(l2=2), X, labels, offset=offset)
    chances = special.softmax(X @ fitted.coef.T + fitted.intercept + offset, axis=1)
    assert_allclose((np.eye(3)[labels] - chances).T @ X, 2 * fitted.coef, atol=1e-7)
    with pytest.raises(ValueError, match="a column for each class"):
        jb.fit(jb.LogisticRegression(), X, labels, offset=OFFSET)


def test_a_sparse_table_with_a_large_category_is_at_its_optimum():
    rng = np.random.default_rng(0)
    level, exposure = rng.integers(300, size=1500), rng.uniform(0.1, 9, 1500)
    x = sparse.csr_array((np.ones(1500), (np.arange(1500), level)))
    y = rng.poisson(exposure * rng.gamma(4, 0.25, 300)[level])
    fitted = jb.fit(jb.PoissonRegression(l2=1), x, y, exposure=exposure)
    means = exposure * np.exp(x @ fitted.coef + fitted.intercept)
    assert_allclose(x.T @ (y - means), fitted.coef, atol=1e-6)


def test_the_pure_solve_takes_an_offset_and_is_differentiable_in_it(x64):
    model = jb.Pipeline(jb.StandardScaler(), jb.PoissonRegression(l2=1))
    weight = 1.0 * (np.arange(ROWS) > 0)

    @jax.jit
    def value_and_slope(scale):
        def intercept(scale):
            offset = jnp.asarray(scale * OFFSET).at[0].set(jnp.nan)  # in a row without weight
            return model.solve(X, COUNTS, weight=weight, offset=offset)[0][-1].intercept

        return jax.jvp(intercept, (scale,), (1.0,))

    (below, _), (value, slope), (above, _) = map(value_and_slope, (1 - 1e-5, 1.0, 1 + 1e-5))
    assert_allclose(slope, (above - below) / 2e-5, rtol=1e-5)
    fitted = jb.fit(model, X, COUNTS, weight=weight, offset=OFFSET)
    assert_allclose(value, fitted.intercept, atol=1e-7)

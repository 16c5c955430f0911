"""Groups, bounds and a penalty of the user's, against SciPy and the optimality conditions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

import jaxbasics as jb
from jaxbasics.linear.prox_check import check_prox
from jaxbasics.penalties import Penalty, group_lasso

pytestmark = pytest.mark.filterwarnings("ignore:The best")
ROWS = 60
LABELS = np.array([0, 0, 0, 1, 1, 2])
GROUPS = group_lasso(LABELS)
FOLDS = jb.splits.kfold(ROWS, 3)


def table(features=6, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, features)) + rng.normal(size=(ROWS, 1))
    return x, x[:, :3] @ [2, -1, 0.5] - 0.3 * x[:, -1] + rng.normal(size=ROWS)


X, Y = table()
CLASSES = np.digitize(Y, np.quantile(Y, [1 / 3, 2 / 3]))


def soft_threshold(coef, step):
    return jnp.sign(coef) * jnp.maximum(abs(coef) - step, 0)


OWN_LASSO = Penalty(lambda coef: abs(coef).sum(), soft_threshold)


def assert_groups_optimal(coef, x, residual, labels, l1, l2=0.0):
    """Each group's slope balances its penalty, or if the group is zero, is outweighed by it."""
    slope = np.atleast_2d(residual.T @ x + l2 * coef)
    assert_allclose(residual.sum(0), 0, atol=1e-7)
    for label in np.unique(labels):
        own, pull = np.atleast_2d(coef)[:, labels == label], slope[:, labels == label]
        weight = l1 * own.size**0.5
        if own.any():
            assert_allclose(pull, -weight * own / np.linalg.norm(own), atol=1e-6 * weight)
        else:
            assert np.linalg.norm(pull) <= weight * (1 + 1e-8)


def bounded_least_squares(x, y, lower, upper):
    bounds = [np.append(np.resize(b, x.shape[1]), s * np.inf) for b, s in [(lower, -1), (upper, 1)]]
    return optimize.lsq_linear(np.c_[x, np.ones(len(x))], y, bounds, "bvls", tol=1e-14).x


def refitted_scores(model, key, values, x, y):
    """The held-out squared errors, by one exact fit a fold."""
    scores = np.zeros((len(values), len(FOLDS.train)))
    for (index, fold), _ in np.ndenumerate(scores):
        fitted = jb.fit(model.replace(**{key: values[index]}), x, y, weight=FOLDS.train[fold])
        scores[index, fold] = np.average((fitted.predict(x) - y) ** 2, weights=FOLDS.test[fold])
    return scores


@pytest.mark.parametrize("seed", range(12))
def test_bounds_match_scipy_whatever_the_columns_units(seed):
    rng, (x, y) = np.random.default_rng(seed), table(seed=seed)
    units = 10 ** rng.uniform(-3, 3, 6)
    lower = rng.choice([-np.inf, -0.5, 0, 0.2], 6) / units
    upper = rng.choice([0.3, 1, np.inf], 6) / units
    fitted = jb.fit(jb.LinearRegression(lower=lower, upper=upper), x * units, y)
    expected = bounded_least_squares(x, y, lower * units, upper * units)
    assert_allclose(np.append(fitted.coef * units, fitted.intercept), expected, atol=1e-8)
    assert ((lower <= fitted.coef) & (fitted.coef <= upper)).all()


@pytest.mark.parametrize("seed", range(12))
def test_groups_are_optimal_whatever_the_columns_units(seed):
    rng, (x, y) = np.random.default_rng(seed), table(seed=seed)
    x, labels = x * 10 ** rng.uniform(-2, 2, 6), rng.integers(3, size=6)
    l1, l2 = 10 ** rng.uniform(-1, 2.5), rng.choice([0, 3.0])
    fitted = jb.fit(jb.LinearRegression(penalty=group_lasso(labels), l1=l1, l2=l2), x, y)
    assert_groups_optimal(fitted.coef, x, fitted.predict(x) - y, labels, l1, l2)


@pytest.mark.parametrize("as_given", [np.asarray, sparse.csr_array])
def test_a_wide_table_on_working_sets(as_given):
    (x, y), labels = table(200), np.minimum(np.arange(200) // 4, 32)  # the last has 72 features
    for l1 in (20, 0.5):
        fitted = jb.fit(jb.LinearRegression(penalty=group_lasso(labels), l1=l1), as_given(x), y)
        assert_groups_optimal(fitted.coef, x, fitted.predict(x) - y, labels, l1)
        assert 0 < np.count_nonzero(fitted.coef) < 200

    fitted = jb.fit(jb.LinearRegression(lower=0, upper=0.4, l2=2), as_given(x), y)
    ridge_rows = np.c_[2**0.5 * np.eye(200), np.zeros(200)]
    bounds = np.r_[np.zeros(200), -np.inf], np.r_[np.full(200, 0.4), np.inf]
    stacked = np.r_[np.c_[x, np.ones(ROWS)], ridge_rows]
    expected = optimize.lsq_linear(stacked, np.r_[y, np.zeros(200)], bounds, "bvls").x
    assert_allclose(fitted.coef, expected[:-1], atol=1e-8)


def test_an_exact_fit_at_its_bounds_converges():
    fitted = jb.fit(jb.LinearRegression(lower=0), X, X @ [1, 0, 2, 0, 0, 0])
    assert_allclose(fitted.coef, [1, 0, 2, 0, 0, 0], atol=1e-9)


def test_a_group_holds_every_class_or_target():
    model = jb.LogisticRegression(penalty=group_lasso("each"), l1=3, l2=0)
    fitted = jb.fit(model, X, CLASSES)
    residual = fitted.predict_proba(X) - np.eye(3)[CLASSES]
    assert_groups_optimal(fitted.coef, X, residual, np.arange(6), 3)
    assert set(np.count_nonzero(fitted.coef, axis=0)) == {0, 3}

    from sklearn.linear_model import MultiTaskLasso

    targets = np.c_[Y, X[:, 0] - Y]
    fitted = jb.fit(jb.LinearRegression(penalty=group_lasso("each"), l1=8), X, targets)
    expected = MultiTaskLasso(8 * 2**0.5 / ROWS, tol=1e-13).fit(X, targets).coef_
    assert_allclose(fitted.coef, expected, atol=1e-8)


def test_a_bounded_softmax_is_not_centred_out_of_its_bounds():
    fitted = jb.fit(jb.LogisticRegression(lower=0, l1=0.5), X, CLASSES)
    slope = (fitted.predict_proba(X) - np.eye(3)[CLASSES]).T @ X + fitted.coef + 0.5
    assert fitted.coef.min() == 0
    assert_allclose(np.minimum(slope, fitted.coef), 0, atol=1e-8)


def test_only_an_unbounded_direction_separates():
    is_high = X[:, 0] > 0
    assert jb.fit(jb.LogisticRegression(l2=0, lower=-9, upper=9), X, is_high).coef[0] == 9
    with pytest.warns(jb.FitWarning, match="separable"):
        jb.fit(jb.LogisticRegression(l2=0, lower=0), X, is_high)


def test_the_default_grid_starts_where_the_last_group_leaves():
    model = jb.LinearRegression(penalty=GROUPS)
    result = jb.sweep(model, None, X, Y, folds=FOLDS)
    values = [candidate["l1"] for candidate in result.candidates]
    assert not jb.fit(model.replace(l1=values[0]), X, Y).coef.any()
    assert jb.fit(model.replace(l1=0.999 * values[0]), X, Y).coef.any()
    assert_allclose(result.scores[::12], refitted_scores(model, "l1", values[::12], X, Y), 1e-3)
    assert (result.status == "converged").all()


def test_sweeps_agree_with_exact_fits():
    (x, y), values = table(200), np.geomspace(40, 1, 12)
    model = jb.LinearRegression(penalty=group_lasso(np.arange(200) // 4))
    scores = jb.sweep(model, {"l1": values}, x, y, folds=FOLDS).scores
    assert_allclose(scores[3::4], refitted_scores(model, "l1", values[3::4], x, y), 1e-3)

    model = jb.LinearRegression(upper=1)
    for key, values in {"l2": [0, 10, 100], "lower": [-0.5, 0.1]}.items():
        scores = jb.sweep(model, {key: values}, X, Y, folds=FOLDS).scores
        assert_allclose(scores, refitted_scores(model, key, values, X, Y), 1e-3)


@pytest.mark.parametrize(
    ("model", "same"),
    [
        (jb.LinearRegression(penalty=GROUPS, l1=9.0, l2=1.0), None),
        (jb.LinearRegression(lower=-0.3, upper=1.0, l1=2.0), None),
        (jb.LinearRegression(penalty=OWN_LASSO, l1=9.0), jb.LinearRegression(l1=9.0)),
    ],
    ids=["groups", "bounds", "own"],
)
def test_the_pure_fit_and_its_derivatives(model, same, x64):
    """The verbs' own solver gives the value, and its finite differences give the derivatives."""
    same, probe = same or model, np.arange(1.0, 7)

    def summary(model, y):
        params, info = model.solve(X, y)
        return params.coef @ probe + params.intercept, (params.coef, info.status)

    def by_verb(y=Y, **changes):
        fitted = jb.fit(same.replace(**changes), X, y)
        return fitted.coef @ probe + fitted.intercept

    (slopes, in_y), (coef, status) = jax.jit(jax.grad(summary, (0, 1), has_aux=True))(model, Y)
    expected = jb.fit(same, X, Y).coef
    assert status == jb.Status.CONVERGED
    assert_allclose(coef, expected, atol=1e-7)
    assert_array_equal(coef == 0, expected == 0)

    for name in ("l1", "lower", "upper"):
        if (value := getattr(model, name)) is not None:
            change = by_verb(**{name: value + 1e-5}) - by_verb(**{name: value - 1e-5})
            assert_allclose(getattr(slopes, name), change / 2e-5, rtol=1e-5)
    nudge = 1e-5 * np.cos(np.arange(ROWS))
    assert_allclose(in_y @ nudge, (by_verb(Y + nudge) - by_verb(Y - nudge)) / 2, rtol=1e-5)


def test_a_constraint_of_the_users_and_its_file(tmp_path):

    ball = Penalty(lambda _: 0.0, lambda coef, _: coef / jnp.maximum(jnp.linalg.norm(coef), 1))
    is_high = Y > 0
    fitted = jb.fit(jb.LogisticRegression(penalty=ball, l2=0), X, is_high)
    slope = (special.expit(fitted.decision_function(X)) - is_high) @ X
    assert_allclose(fitted.coef, -slope / np.linalg.norm(slope), atol=1e-7)

    fitted.save(path := tmp_path / "ball.safetensors")
    assert jb.load(path, penalty=ball).model == fitted.model
    with pytest.raises(ValueError, match="your own penalty"):
        jb.load(path)


def test_a_fit_that_a_users_prox_cannot_reach_is_not_called_converged():
    model = jb.LinearRegression(penalty=OWN_LASSO, solver=jb.AutoSolver(max_steps=5))
    with pytest.warns(jb.FitWarning, match="Scale the features"):
        jb.fit(model, X * [1e9, 1, 1, 1, 1, 1], Y)


def test_tune_descends_a_groups_strength():
    model = jb.LinearRegression(penalty=GROUPS)
    tuned = jb.tune(model, "l1", X, Y, folds=FOLDS)
    nearby = tuned.best["l1"] * np.array([0.95, 1, 1.05])
    assert refitted_scores(model, "l1", nearby, X, Y).mean(1).argmin() == 1


@pytest.mark.parametrize("settings", [{"penalty": GROUPS}, {"lower": [0, -np.inf] * 3, "upper": 1}])
def test_they_are_saved_and_have_no_standard_errors(settings, tmp_path):
    fitted = jb.fit(jb.LinearRegression(**settings), X, Y)
    fitted.save(tmp_path / "model.safetensors")
    loaded = jb.load(tmp_path / "model.safetensors")
    assert loaded.model == fitted.model
    assert_array_equal(loaded.predict(X), fitted.predict(X))
    assert np.isnan(loaded.summary().standard_error).all()
    with pytest.raises(ValueError, match="only the penalties l1 and l2"):
        jb.sweep(fitted.model, {}, X, Y, folds="loo")


@pytest.mark.parametrize(
    "prox",
    [
        lambda coef, _: soft_threshold(coef, 0.1),
        lambda coef, step: soft_threshold(coef, 2 * step),
        lambda coef, step: soft_threshold(coef, step / 2),
        lambda coef, step: coef / (1 + step),
    ],
    ids=["forgets the step", "too strong", "too weak", "ridge's"],
)
def test_a_prox_of_another_penalty_is_refused(prox):
    model = jb.LinearRegression(penalty=Penalty(OWN_LASSO.value, prox))
    with pytest.raises(ValueError, match="does not belong to its value"):
        jb.fit(model, X, Y)
    with pytest.raises(ValueError, match="does not belong to its value"):
        jax.jit(jax.grad(jb.cv_loss))(model, X, Y, FOLDS)


def test_a_prox_that_is_found_by_iteration_is_accepted():
    def fuse(coef, step):
        differences = jnp.diff(jnp.eye(len(coef)), axis=0)

        def ascend(_, dual):
            return jnp.clip(dual + differences @ (coef - dual @ differences) / 4, -step, step)

        return coef - jax.lax.fori_loop(0, 50, ascend, jnp.zeros(len(coef) - 1)) @ differences

    check_prox(Penalty(lambda coef: abs(jnp.diff(coef)).sum(), fuse), (100,))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jb.LinearRegression(lower=1, upper=0), "no number lies between"),
        (lambda: jb.LinearRegression(lower=np.nan), "no number lies between"),
        (lambda: jb.LinearRegression(lower=[0, 0]), "each of the 6 features"),
        (lambda: jb.LinearRegression(lower=0, penalty=GROUPS), "not with a penalty"),
        (lambda: jb.LogisticRegression(penalty="l1"), "set l1 or l2"),
        (lambda: jb.QuantileRegression(lower=0), "smooth loss"),
        (lambda: jb.LinearRegression(lower=0, solver=jb.GradientDescent()), "Use the default"),
        (lambda: Penalty(soft_threshold, OWN_LASSO.value), "takes two functions"),
        (lambda: jb.LinearRegression(penalty=group_lasso([0, 1])), "2 labels"),
        (lambda: jb.LinearRegression(penalty=group_lasso([[0, 6]])), "position 6"),
        (lambda: jb.LinearRegression(penalty=group_lasso([[0, 1], [1, 2]])), "two groups"),
        (lambda: jb.LinearRegression(penalty=OWN_LASSO, l1=np.ones(6)), "one number"),
        (lambda: jb.LinearRegression(penalty=Penalty(jnp.abs, soft_threshold)), "one number"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(make(), X, Y)

"""`folds="loo"`, against refits without each row, and against the Newton step written out."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import polars as pl
import pytest
from scipy import sparse, special
from sklearn import decomposition, linear_model, metrics, preprocessing

import jaxbasics as jb
from jaxbasics.engine import inverse_hessians
from jaxbasics.search.leave_one_out import scores as leave_one_out
from jaxbasics.verbs import leave_one_out as verb

pytestmark = pytest.mark.filterwarnings("ignore:The best .* lies at the edge")

ROWS = 80
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, 5)) * [1, 2, 0.5, 1, 3] + 4
SIGNAL = (X - 4) @ [1, -0.5, 1, 0, 0]
Y = SIGNAL + RNG.normal(size=ROWS)
LABELS = SIGNAL + 1.5 * RNG.logistic(size=ROWS) > 0
CLASSES = np.digitize(SIGNAL + 1.5 * RNG.logistic(size=ROWS), [-1, 1])
COUNTS = RNG.poisson(np.exp(1 + SIGNAL / 4))
TARGETS = np.c_[Y, RNG.normal(size=ROWS)]
WEIGHT = RNG.uniform(0.3, 3, ROWS) * (np.arange(ROWS) % 9 > 0)
L2 = [0.5, 50.0]


def sweep(model, grid, x=X, y=Y, **options):
    return jb.sweep(model, grid, x, y, folds="loo", **options)


def refitted(theirs, x=X, y=Y, weight=None, method="predict"):
    """Each row that has weight, predicted by scikit-learn's fit to all the others."""
    weight = np.ones(len(y)) if weight is None else weight
    found = []
    for row in np.flatnonzero(weight):
        others = np.arange(len(y)) != row
        theirs.fit(x[others], y[others], sample_weight=weight[others])
        found.append(getattr(theirs, method)(x[[row]])[0])
    return np.array(found)


def ridge(l2, **options):
    return linear_model.Ridge(alpha=l2, solver="svd", **options)


def logistic(l2):
    return linear_model.LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_is_exact(intercept):
    result = sweep(jb.LinearRegression(intercept=intercept), {"l2": L2})
    expected = np.array([refitted(ridge(l2, fit_intercept=intercept)) for l2 in L2])
    errors = (expected - Y) ** 2
    np.testing.assert_allclose(result.scores, errors, rtol=1e-7)
    np.testing.assert_allclose(result.standard_error, errors.std(1, ddof=1) / ROWS**0.5)
    held_out = result.out_of_fold()
    np.testing.assert_allclose(held_out.predicted, expected[result.best_index])
    assert held_out.rows.tolist() == held_out.fold.tolist() == list(range(ROWS))


def test_weights_count_in_training_and_scoring_and_rows_without_any_are_absent():
    kept = WEIGHT > 0
    x = np.where(kept[:, None], X, 1e200)
    result = sweep(jb.LinearRegression(), {"l2": L2}, x, weight=WEIGHT, metric=["mse", "r2"])
    for index, l2 in enumerate(L2):
        expected = refitted(ridge(l2), weight=WEIGHT)
        mse = metrics.mean_squared_error(Y[kept], expected, sample_weight=WEIGHT[kept])
        r2 = metrics.r2_score(Y[kept], expected, sample_weight=WEIGHT[kept])
        assert result.mean[index] == pytest.approx(mse)
        assert result.all_scores["r2"][index].mean() == pytest.approx(r2)
    assert result.scores.shape == result.status.shape == (2, kept.sum())
    np.testing.assert_array_equal(result.out_of_fold().rows, np.flatnonzero(kept))
    np.testing.assert_array_equal(result.out_of_fold().weight, WEIGHT[kept])


@pytest.mark.parametrize(
    ("metric", "theirs"),
    [
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
        ("r2", metrics.r2_score),
    ],
)
def test_the_standard_error_is_the_jackknifes(metric, theirs):
    result = sweep(jb.LinearRegression(), {"l2": [5]}, weight=WEIGHT, metric=metric)
    held_out = result.out_of_fold()
    y, predicted, weight = held_out.actual, held_out.predicted, held_out.weight
    without = [theirs(y, predicted, sample_weight=weight * kept) for kept in 1 - np.eye(len(y))]
    assert result.best_score == pytest.approx(theirs(y, predicted, sample_weight=weight))
    assert result.standard_error[0] == pytest.approx(np.std(without) * (len(y) - 1) ** 0.5, rel=0.1)


def test_a_penalty_for_each_feature():
    patterns = [np.array([1.0, 2, 3, 40, 50]), np.array([9.0, 1, 1, 1, 1])]
    result = sweep(jb.LinearRegression(), {"l2": patterns})
    expected = [refitted(ridge(1), X / np.sqrt(pattern)) for pattern in patterns]
    np.testing.assert_allclose(result.scores, (expected - Y) ** 2, rtol=1e-7)


def test_several_targets_together_and_apart():
    errors = np.array([(refitted(ridge(l2), y=TARGETS) - TARGETS) ** 2 for l2 in L2])
    together = sweep(jb.LinearRegression(), {"l2": L2}, y=TARGETS)
    np.testing.assert_allclose(together.scores, errors.mean(2), rtol=1e-7)

    apart = sweep(jb.LinearRegression(), {"l2": L2}, y=TARGETS, select="each_target")
    np.testing.assert_allclose(apart.target_scores, errors, rtol=1e-7)
    assert apart.target_best_index.tolist() == [0, 1]
    found = (apart.out_of_fold().predicted - TARGETS) ** 2
    np.testing.assert_allclose(found, np.c_[errors[0, :, 0], errors[1, :, 1]], rtol=1e-7)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_wide_ridge_is_exact_although_its_leverages_are_near_one(kind):
    x, y = np.random.default_rng(1).normal(size=(14, 39)), Y[:14]
    result = sweep(jb.LinearRegression(), {"l2": [1e-3, 10]}, kind(x), y)
    expected = np.array([refitted(ridge(l2), x, y) for l2 in (1e-3, 10)])
    np.testing.assert_allclose(result.scores, (expected - y) ** 2, rtol=1e-6)

    with pytest.warns(jb.FitWarning, match="1 of 2 candidates have no leave-one-out score"):
        result = sweep(jb.LinearRegression(), {"l2": [0, 10]}, kind(x), y)
    assert np.isnan(result.mean[0]) and result.best == {"l2": 10}
    with pytest.raises(ValueError, match="leverage of 1"):
        sweep(jb.LinearRegression(), {"l2": [0]}, kind(x), y)


def test_dependent_columns_need_no_penalty():
    x = np.c_[X[:, :4], X[:, 0] - X[:, 1]]
    expected = refitted(linear_model.LinearRegression(), X[:, :4])
    np.testing.assert_allclose(sweep(jb.LinearRegression(), {}, x).scores[0], (expected - Y) ** 2)


def test_a_row_of_leverage_one_is_refitted():
    x = np.c_[X[:, :4], np.arange(ROWS) == 7]
    with pytest.warns(jb.FitWarning, match="a few rows have a leverage of 1"):
        result = sweep(jb.LinearRegression(), {}, x)
    expected = refitted(linear_model.LinearRegression(), x)
    np.testing.assert_allclose(result.scores[0], (expected - Y) ** 2, rtol=1e-6)
    np.testing.assert_allclose(result.out_of_fold().predicted, expected, rtol=1e-6)


def test_the_lasso_is_exact_where_no_row_changes_its_signs():
    result = sweep(jb.LinearRegression(l1=1.0), {"l1": [25.0, 1e4]})
    assert np.count_nonzero(result.fitted.coef) < 5
    for scores, l1 in zip(result.scores, (25, 1e4), strict=True):
        expected = refitted(linear_model.Lasso(alpha=l1 / (ROWS - 1), tol=1e-12))
        assert np.isclose(scores, (expected - Y) ** 2).mean() > 0.9
        assert scores.mean() == pytest.approx(np.mean((expected - Y) ** 2), rel=0.01)


def test_two_classes_with_any_metric():
    options = {"weight": WEIGHT, "metric": ["log_loss", "roc_auc"]}
    result = sweep(jb.LogisticRegression(), {"l2": L2}, y=LABELS, **options)
    labels, weight = LABELS[WEIGHT > 0], WEIGHT[WEIGHT > 0]
    for index, l2 in enumerate(L2):
        p = refitted(logistic(l2), y=LABELS, weight=WEIGHT, method="predict_proba")[:, 1]
        loss = metrics.log_loss(labels, p, sample_weight=weight)
        area = metrics.roc_auc_score(labels, p, sample_weight=weight)
        assert result.mean[index] == pytest.approx(loss, rel=0.02)
        assert result.all_scores["roc_auc"][index].mean() == pytest.approx(area, abs=0.01)
    assert 0 < result.tune_threshold("accuracy").threshold < 1


def test_class_weights_change_only_the_training():
    weights = {False: 1, True: 3}
    result = sweep(jb.LogisticRegression(), {"l2": [5]}, y=LABELS, class_weight=weights)
    p = refitted(logistic(5), y=LABELS, weight=1.0 + 2 * LABELS, method="predict_proba")
    assert result.best_score == pytest.approx(metrics.log_loss(LABELS, p), rel=0.01)


def test_a_softmax_is_near_true_leave_one_out():
    result = sweep(jb.LogisticRegression(), {"l2": [2]}, y=CLASSES)
    p = refitted(logistic(2), y=CLASSES, method="predict_proba")
    assert result.best_score == pytest.approx(metrics.log_loss(CLASSES, p), rel=0.005)
    np.testing.assert_allclose(result.out_of_fold().probabilities, p, atol=0.02)


@pytest.mark.parametrize(("l2", "l1"), [(0.0, None), (2.0, None), (0.1, 2.0)])
def test_a_softmax_takes_one_newton_step(l2, l1):
    result = sweep(jb.LogisticRegression(l2=l2, l1=l1), {}, y=CLASSES, weight=WEIGHT)
    theta = np.c_[result.fitted.coef, result.fitted.intercept]
    x, free = np.c_[X, np.ones(ROWS)], (theta != 0).ravel()
    assert free.all() == (l1 is None)
    p = special.softmax(x @ theta.T, axis=1)
    each = [np.kron(np.diag(q) - np.outer(q, q), np.outer(r, r)) for q, r in zip(p, x, strict=True)]
    hessian = np.tensordot(WEIGHT, each, 1) + l2 * np.diag(np.tile([1, 1, 1, 1, 1, 0], 3))

    expected = []
    for row in np.flatnonzero(WEIGHT):
        gradient = WEIGHT[row] * np.kron(p[row] - np.eye(3)[CLASSES[row]], x[row])
        without = (hessian - WEIGHT[row] * each[row])[np.ix_(free, free)]
        step = np.zeros(theta.size)
        step[free] = np.linalg.lstsq(without, gradient[free], rcond=1e-10)[0]
        expected.append(special.softmax((theta + step.reshape(theta.shape)) @ x[row]))
    np.testing.assert_allclose(result.out_of_fold().probabilities, expected, atol=1e-4)


def test_a_class_without_weight_changes_nothing():
    kept = CLASSES != 1
    result = sweep(jb.LogisticRegression(), {"l2": [4]}, y=CLASSES, weight=kept)
    # A softmax divides the difference of two classes between them, which halves the penalty.
    two_classes = sweep(jb.LogisticRegression(), {"l2": [2]}, X[kept], CLASSES[kept])
    np.testing.assert_allclose(result.scores, two_classes.scores, rtol=1e-3)


def test_a_log_link_on_a_sparse_table():
    x = np.where(X > 4, X - 4, 0)
    result = sweep(jb.PoissonRegression(), {"l2": [3]}, sparse.csr_array(x), COUNTS)
    theirs = linear_model.PoissonRegressor(alpha=3 / (ROWS - 1), solver="newton-cholesky", tol=1e-9)
    expected = refitted(theirs, x, COUNTS)
    np.testing.assert_allclose(result.out_of_fold().predicted, expected, rtol=0.03)
    assert result.best_score == pytest.approx(metrics.mean_poisson_deviance(COUNTS, expected), 0.01)


def test_a_frame_is_imputed_and_scaled_once():
    x = np.where(np.arange(X.size).reshape(X.shape) % 35 == 0, np.nan, X)
    model = jb.Pipeline(jb.StandardScaler(), jb.LinearRegression())
    result = sweep(model, {"l2": [20]}, pl.DataFrame(x, nan_to_null=True))
    features = preprocessing.scale(np.where(np.isnan(x), np.nanmean(x, 0), x))
    np.testing.assert_allclose(result.out_of_fold().predicted, refitted(ridge(20), features))


def test_a_steps_own_setting_is_swept():
    result = sweep(jb.Pipeline(jb.PCA(), jb.LinearRegression(l2=5)), {"k": [2, 4]})
    expected = [refitted(ridge(5), decomposition.PCA(k).fit_transform(X)) for k in (2, 4)]
    np.testing.assert_allclose(result.scores, (expected - Y) ** 2, rtol=1e-6)


def test_the_result_reads_as_any_other():
    grid = np.logspace(-1, 3, 40)
    result = sweep(jb.LinearRegression(), {"l2": grid}, select="one_se")
    best = result.mean.argmin()
    near = result.mean <= result.mean[best] + result.standard_error[best]
    assert result.best["l2"] == grid[near].max() > grid[best]
    np.testing.assert_allclose(result.fitted.coef, ridge(result.best["l2"]).fit(X, Y).coef_)
    in_sample = metrics.mean_squared_error(Y, result.fitted.predict(X))
    np.testing.assert_allclose(result.train_scores[result.best_index], np.full(ROWS, in_sample))
    assert result.folds == "loo"
    assert result.table()["status"].to_list() == ["converged"] * 40
    assert "80 rows left out" in repr(result) and "80 rows left out" in result._repr_html_()
    assert result.plot().axes[0].get_legend().get_texts()[0].get_text() == "held out"


def test_high_leverage_draws_a_warning():
    x = X.copy()
    x[3, 3] = 300
    with pytest.warns(jb.FitWarning, match="poor approximation for 1 of 2 candidates, but not the"):
        sweep(jb.LinearRegression(l1=1.0), {"l1": [10.0, 1e5]}, x, np.where(x[:, 3] > 99, 2, Y))


def test_so_does_a_coefficient_that_only_outliers_hold():
    x = np.c_[X[:, :4], np.arange(ROWS) < 2]
    y = np.r_[Y[:2] + [30, -30], Y[2:]]
    with pytest.warns(jb.FitWarning, match="poor approximation for 1 of 2"):
        sweep(jb.HuberRegression(), {"l2": [1e-3, 10]}, x, y)


def test_a_class_of_one_row_and_repeated_rows_draw_warnings():
    with pytest.warns(jb.FitWarning, match=r"classes \[2\] have one row each"):
        sweep(jb.LogisticRegression(), {"l2": [500]}, y=np.r_[2, LABELS[1:]])
    with pytest.warns(jb.FitWarning, match="^80 held-out rows are repeated"):
        sweep(jb.LinearRegression(), {}, X[:40].repeat(2, axis=0), Y[:40].repeat(2))


def test_a_checkpoint_resumes_and_is_no_other_sweeps(tmp_path, monkeypatch):
    path = tmp_path / "checkpoint"
    first = sweep(jb.LinearRegression(), {"l2": L2}, checkpoint=path)
    monkeypatch.delattr(leave_one_out, "leave_one_out")
    again = sweep(jb.LinearRegression(), {"l2": L2}, checkpoint=path)
    np.testing.assert_array_equal(again.scores, first.scores)
    every_row = jb.Folds(*np.ones((2, 1, ROWS)))
    with pytest.raises(ValueError, match="other settings"):
        jb.sweep(jb.LinearRegression(), {"l2": L2}, X, Y, folds=every_row, checkpoint=path)


def test_memory_grows_only_with_the_rows():
    x = np.random.default_rng(2).normal(size=(20_000, 5))
    y = x.sum(1) + np.random.default_rng(3).normal(size=len(x))
    sweep(jb.LinearRegression(), {"l2": L2}, x, y)  # so that compiling is not measured
    tracemalloc.start()
    result = sweep(jb.LinearRegression(), {"l2": L2}, x, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(x) ** 2 / 4
    assert result.best_score == pytest.approx(-linear_model.RidgeCV(L2).fit(x, y).best_score_)


def test_a_fold_for_each_row_still_refits_and_points_to_this(monkeypatch):
    monkeypatch.setattr(verb, "SLOW_FOLDS", 10)
    model = jb.Pipeline(jb.StandardScaler(), jb.LinearRegression(l2=5))
    with pytest.warns(jb.FitWarning, match='refit each candidate 10 times.*folds="loo"'):
        result = jb.sweep(model, {}, X[:10], Y[:10], folds=10)
    assert result.folds.test.shape == (10, 10)


class Centred(jb.Estimator):
    task = "transform"

    def solve(self, x, y=None, *, weight=None, key=None):
        return jnp.average(x, 0, weight), jb.Info()

    def apply(self, params, x):
        return x - params[None]


class CentredOnTargets(Centred):
    def solve(self, x, y=None, *, weight=None, key=None):
        return jnp.average(x, 0, weight * y**2), jb.Info()


def test_a_users_step_may_ignore_y():
    result = sweep(jb.Pipeline(Centred(), jb.LinearRegression()), {"l2": [5]})
    np.testing.assert_allclose(result.scores[0], (refitted(ridge(5)) - Y) ** 2, rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jb.Pipeline(jb.Interactions(2), jb.LinearRegression()), {}, "Interactions reads y"),
        (jb.Pipeline(CentredOnTargets(), jb.LinearRegression()), {}, "CentredOnTargets reads y"),
        (jb.QuantileRegression(), {}, "has a kink"),
        (jb.LinearSVM(), {}, "has a kink"),
        (jb.LogisticRegression(loss="dice"), {}, "a sum over the rows"),
        (jb.LinearRegression(solver=jb.GradientDescent()), {}, "the default solver"),
        (jb.KNeighborsRegressor(), {}, "for the linear models"),
        (jb.KMeans(), {}, "for the linear models"),
        (jb.LinearRegression(), {"groups": np.arange(ROWS) // 2}, "cannot keep groups"),
        (jb.LinearRegression(), {"halving": True}, "halving is for networks"),
        (jb.LinearRegression(), {"weight": np.eye(ROWS)[0]}, "two or more rows"),
    ],
)
def test_what_it_cannot_do_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        sweep(model, {}, y=LABELS, **options)


def test_a_hessian_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(inverse_hessians, "LARGEST_HESSIAN", 3)
    with pytest.raises(ValueError, match="6 coefficients.*fewer features"):
        sweep(jb.LogisticRegression(), {}, y=LABELS)
    with pytest.raises(ValueError, match="Raise the grid's smallest l1"):
        sweep(jb.LinearRegression(l1=0.1), {})


def test_the_other_verbs_say_that_it_is_for_sweep():
    model, grid = jb.LinearRegression(), {"l2": L2}
    for call in [
        lambda: jb.tune(model, "l2", X, Y, folds="loo"),
        lambda: jb.nested_cv(model, grid, X, Y, folds="loo"),
        lambda: jb.nested_cv(model, grid, X, Y, inner_folds="loo"),
        lambda: jb.learning_curve(model, X, Y, folds="loo", times=np.arange(ROWS)),
        lambda: jb.permutation_test(model, grid, X, Y, folds="loo"),
    ]:
        with pytest.raises(ValueError, match="Only jb.sweep takes"):
            call()


def test_choosing_by_a_ranking_metric_warns():
    x = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.warns(jb.FitWarning, match="roc_auc can run far too low"):
        result = jb.sweep(
            jb.LogisticRegression(), {"l2": [1e6]}, x, x[:, 0] > 0, folds="loo", metric="roc_auc"
        )
    assert result.best_score < 0.1, "though the feature decides the class"

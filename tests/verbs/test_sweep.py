import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

import jaxbasics as jb
from jaxbasics.runtime import compiler
from jaxbasics.search.arguments.scoring import Summary, choose, summarise

pytestmark = pytest.mark.filterwarnings("ignore:The best")
LOGISTIC = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())
RIDGE = jb.Pipeline(jb.StandardScaler(), jb.LinearRegression())
GRID = {"l2": [0.01, 1, 1000]}


@pytest.mark.parametrize(("model", "target"), [(RIDGE, 1), (LOGISTIC, 2)])
def test_a_second_sweep_compiles_nothing(table, compilations, model, target):
    x, y = table[0], table[target]
    compiler._compile.cache_clear()
    with compilations() as first:
        _ = jb.sweep(model, {"l2": [0.5, 1, 2, 4]}, x, y, metric=None).fitted
    with compilations() as second:
        _ = jb.sweep(model, {"l2": np.logspace(-1, 3, 40)}, x[7:] + 1, y[7:], seed=7).fitted
    assert first
    assert not second


def test_the_result_keeps_its_own_data(table):
    x, y = table[0].copy(), table[1].copy()
    result = jb.sweep(RIDGE, GRID, x, y)
    x[:], y[:] = 0, 0
    assert_allclose(result.fitted.coef, jb.fit(RIDGE.replace(**result.best), *table[:2]).coef)


def test_candidates_come_in_product_order(table):
    model = jb.Pipeline(jb.PolynomialFeatures(), RIDGE)
    result = jb.sweep(model, {"l2": [1, 9], "degree": [1, 2]}, *table[:2])
    assert [tuple(c.values()) for c in result.candidates] == [(1, 1), (1, 2), (9, 1), (9, 2)]
    again = jb.sweep(model, result.candidates[::-1], *table[:2])
    assert_allclose(again.scores[::-1], result.scores)
    assert (result.train_scores.mean(1) < result.mean).all()


def test_every_way_to_give_folds_agrees(table):
    x, y, _ = table
    assignment = np.repeat(np.arange(5), [21, 21, 21, 20, 20])
    held_out = assignment == np.arange(5)[:, None]
    ways = [assignment, KFold(5), jb.Folds(~held_out, held_out), list(KFold(5).split(x))]
    ways += [KFold(5).split(x), list(zip(~held_out, held_out, strict=True))]
    first, *others = (jb.sweep(RIDGE, GRID, x, y, folds=folds).scores for folds in ways)
    assert_allclose(others, [first] * 5)


def test_groups_stay_together(table):
    groups = np.arange(103) // 5
    held_out = jb.sweep(RIDGE, GRID, *table[:2], groups=groups).folds.test.argmax(0)
    assert all(len(set(held_out[groups == group])) == 1 for group in set(groups))


def test_other_folds_rows_change_no_training(table):
    x, _, y = table
    result = jb.sweep(LOGISTIC, GRID, x, y)
    spoiled = np.where(result.folds.test[0, :, None] > 0, 1e4 * x, x)
    again = jb.sweep(LOGISTIC, GRID, spoiled, y)
    assert_allclose(again.train_scores[:, 0], result.train_scores[:, 0], rtol=1e-3)


def test_the_winner_is_never_nan():
    summary = summarise(np.array([[0.6, 0.6], [np.nan, 0.9], [0.8, 0.8]]))
    assert choose(RIDGE, [{"l2": v} for v in (1, 2, 3)], summary, jb.metrics.r2, "best") == 2


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_one_standard_error_choice(order):
    candidates = [{"l2": value} for value in [0.01, 0.1, 1, 10][order]]
    summary = Summary(np.array([1.09, 1, 1.04, 2])[order], np.full(4, 0.1))
    assert candidates[choose(RIDGE, candidates, summary, jb.metrics.mse, "one_se")] == {"l2": 1}


def test_a_winner_at_the_edge_draws_a_warning(table):
    with pytest.warns(jb.FitWarning, match="edge of the grid. Add lower"):
        jb.sweep(RIDGE, {"l2": [1e3, 1e4, 1e5]}, *table[:2])
    assert jb.sweep(RIDGE, {"l2": [0, 1e4, 1e5]}, *table[:2]).warnings == []  # nothing is lower


def test_nothing_lies_beyond_an_infinite_bound(table):
    assert jb.sweep(RIDGE, {"upper": [-2, -1, np.inf]}, *table[:2]).warnings == []


def test_one_split_prints_no_standard_error(table):
    split = jb.splits.train_test(len(table[1]), validation=0.2)
    assert "±" not in repr(jb.sweep(RIDGE, {}, *table[:2], folds=split))


def test_a_diverging_rate_is_marked_and_harms_no_other(table):
    model = RIDGE.replace(solver=jb.GradientDescent(steps=300))
    with pytest.warns(jb.FitWarning, match="10 of 15 fits diverged"):
        result = jb.sweep(model, {"learning_rate": [100, 0.3, 0.6]}, *table[:2], select="one_se")
    assert result.status[:, 0].tolist() == ["not finite", "finished", "not finite"]
    assert result.best == {"learning_rate": 0.3}
    assert result.best_score == pytest.approx(jb.sweep(RIDGE, GRID, *table[:2]).mean[0], rel=0.01)


def test_stopping_early_is_reported_for_each_fit(table):
    model = LOGISTIC.replace(max_steps=2)
    with pytest.warns(jb.FitWarning, match="15 of 15 fits stopped at the step limit"):
        result = jb.sweep(model, {"l2": [0.1, 1, 2]}, table[0], table[2])
    assert_array_equal(result.status, "step limit")


def test_a_class_missing_from_a_fold():
    y = np.repeat(["a", "b", "c"], [6, 6, 1])
    x = np.random.default_rng(0).normal(size=(13, 2)) + (y == "b")[:, None]
    with pytest.warns(jb.FitWarning, match=r"\['c'\] are missing"):
        result = jb.sweep(LOGISTIC, GRID, x, y, folds=3)
    assert np.isfinite(result.scores).all()
    p = result.out_of_fold().probabilities
    assert p.shape == (13, 3)
    assert p[12, 2] < 1e-12 < p[:12, 2].max()


def test_a_metric_that_is_undefined_on_some_folds_is_pooled(table):
    y = np.arange(103) < 3
    with pytest.warns(jb.FitWarning, match="leave out 2 folds"):
        result = jb.sweep(LOGISTIC, GRID, table[0], y, metric="roc_auc")
    assert_allclose(result.mean, np.nanmean(result.scores, axis=1))
    assert result.best_score == pytest.approx(roc_auc_score(y, result.out_of_fold().logits), 0.01)


def test_several_metrics_and_ones_own(table):
    worst = jb.metrics.Metric(lambda z, y, w: (w * abs(z - y)).max(), higher_is_better=False)
    result = jb.sweep(RIDGE, GRID, *table[:2], metric=[worst, "mse", jb.metrics.rmse])
    assert_allclose(result.all_scores["rmse"] ** 2, result.all_scores["mse"])
    assert (result.scores > result.all_scores["rmse"]).all()


def test_progress_goes_to_standard_error(table, capsys):
    jb.sweep(RIDGE, GRID, *table[:2], progress=True)
    printed = capsys.readouterr()
    assert (printed.out, "15/15" in printed.err) == ("", True)


def spoil(x, value):
    x = x.copy()
    x[3, 2] = value
    return x


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x, y: {"X": spoil(x, np.nan)}, "NaN.*row 3, column 2.*Imputer"),
        (lambda x, y: {"X": spoil(x, -np.inf)}, "infinite.*row 3, column 2"),
        (lambda x, y: {"X": x.astype(str).astype(object) + "kg"}, "real numbers"),
        (lambda x, y: {"X": x[:, :, None]}, r"expects \(rows, features\)"),
        (lambda x, y: {"y": y[:-1]}, "lengths differ"),
        (lambda x, y: {"y": None}, "needs y"),
        (lambda x, y: {"y": np.ones(103)}, "only one class"),
        (lambda x, y: {"y": np.where(y, np.nan, 1)}, "missing"),
        (lambda x, y: {"y": ["a", None] * 51 + ["b"]}, "missing"),
        (lambda x, y: {"y": x[:, 0]}, "fractions, and looks continuous"),
        (lambda x, y: {"weight": y * 1.0}, "Only one class"),
        (lambda x, y: {"weight": -np.ones(103)}, "negative"),
        (lambda x, y: {"grid": {"l22": [1]}}, "Unknown setting 'l22'.*Did you mean 'l2'"),
        (lambda x, y: {"grid": {"l2": [1, -1]}}, "l2 is negative"),
        (lambda x, y: {"grid": {"l2": [1, np.nan]}}, "finite"),
        (lambda x, y: {"grid": {"l2": []}}, "0 candidates"),
        (lambda x, y: {"grid": {"l2": 1}}, "list of values"),
        (lambda x, y: {"model": jb.LogisticRegression(l2=-1)}, "l2 is negative"),
        (lambda x, y: {"model": jb.LogisticRegression}, "estimator"),
        (lambda x, y: {"folds": 104}, r"more folds \(104\) than rows \(103\)"),
        (lambda x, y: {"folds": np.zeros(103)}, "no training rows"),
        (lambda x, y: {"folds": np.arange(103) % 2, "groups": np.arange(103) // 2}, "both sides"),
        (lambda x, y: {"folds": [([0, 1], [103])]}, "Fold 0 is not a pair"),
        (lambda x, y: {"model": Ridge()}, "Ridge is a scikit-learn"),
        (lambda x, y: {"metric": "mse"}, "not a metric for classification"),
        (lambda x, y: {"select": "worst"}, "one_se"),
        (lambda x, y: {"dtype": np.float16}, "float32 or float64"),
        (lambda x, y: {"positive": "yes"}, "positive"),
        (lambda x, y: {"max_memory": "2GB"}, "number of bytes"),
        (lambda x, y: {"shard": "folds"}, "rows"),
    ],
)
def test_bad_input_names_its_cause(table, change, cause):
    x, _, y = table
    with pytest.raises(ValueError, match=cause):
        jb.sweep(**{"model": LOGISTIC, "grid": GRID, "X": x, "y": y} | change(x, y))


def test_a_forgotten_grid_is_named(table):
    x, value, _ = table
    with pytest.raises(ValueError, match="The second argument is the grid"):
        jb.sweep(jb.LinearRegression(), x, value)

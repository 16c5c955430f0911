import numpy as np
import polars as pl
import pytest

import jaxbasics as jb
from jaxbasics.search.tuning.stepping import Point, descend, scan

RIDGE = jb.LinearRegression()
ROWS, FEATURES = 80, 40
GROUP = np.repeat(list("abcd"), 10)
FOLDS = jb.splits.kfold(ROWS, 4)


def draw(strengths, seed=0):
    """Training rows, and the true coefficients: features are independent, with unit variance."""
    rng = np.random.default_rng(seed)
    truth = rng.standard_normal(FEATURES) * np.repeat(strengths, 10)
    x = rng.standard_normal((ROWS, FEATURES))
    return x, x @ truth + 3 * rng.standard_normal(ROWS), truth


def cv_mse(x, y, l2):
    errors = []
    for train, test in zip(*np.asarray(FOLDS) > 0, strict=True):
        z, mean = x - x[train].mean(0), y[train].mean()
        coef = np.linalg.solve(z[train].T @ z[train] + l2 * np.eye(FEATURES), z[train].T @ y[train])
        errors.append(np.mean((z[test] @ coef + mean - y[test]) ** 2))
    return np.mean(errors)


@pytest.mark.parametrize("scale", [1e-7, 1, 1e7])
def test_one_penalty_matches_a_fine_grid_from_either_flat_end(scale):
    x, y, _ = draw([1, 0, 0, 0])
    tuned = jb.tune(RIDGE, "l2", x * scale, y, folds=FOLDS)
    assert tuned.best_score == pytest.approx(cv_mse(x, y, tuned.best["l2"] / scale**2))
    assert tuned.best_score <= min(cv_mse(x, y, l2) for l2 in np.logspace(-2, 4, 100)) + 1e-7
    assert (np.diff(tuned.history) < 0).all() and tuned.nested is None


def test_groups_beat_one_penalty_where_they_differ():
    x, y, truth = draw([2, 0, 0, 0])
    single = jb.tune(RIDGE, "l2", x, y, folds=FOLDS)
    grouped = jb.tune(RIDGE, "l2", x, y, folds=FOLDS, share=GROUP)
    errors = [((tuned.fitted.coef - truth) ** 2).sum() for tuned in (single, grouped)]
    assert errors[1] < 0.5 * errors[0]
    assert grouped.labels == list("abcd") and grouped.path[-1].argmin() == 0
    assert grouped.best_score == pytest.approx(cv_mse(x, y, grouped.best["l2"]))
    assert len(grouped.plot().axes[1].lines) == 4

    frame = pl.DataFrame(x)
    by_name = dict(reversed(list(zip(frame.columns, GROUP, strict=True))))
    named = jb.tune(RIDGE, "l2", frame, y, folds=FOLDS, share=by_name, steps=1)
    np.testing.assert_allclose(named.path, grouped.path[:2])


def test_the_guard_stops_many_penalties_from_fitting_the_folds():
    errors = []
    for seed in range(3):
        x, y, truth = draw([0.4] * 4, seed)  # one penalty is the right answer
        runs = [
            jb.tune(RIDGE, "l2", x, y, folds=FOLDS, share="each", steps=s) for s in (0, None, 30)
        ]
        errors.append([((run.fitted.coef - truth) ** 2).sum() for run in runs])
        assert runs[2].best_score < runs[1].best_score
    single, guarded, unguarded = np.mean(errors, axis=0)
    assert guarded < 1.1 * single and unguarded > 1.3 * single


def test_a_classifier_in_a_pipeline_agrees_with_sweep():
    x, y, _ = draw([1, 0, 0, 0])
    model = jb.Pipeline(jb.StandardScaler(), jb.LogisticRegression())
    data = (x[:, 6:14], np.where(y > 1, "up", "down"))
    options = {"weight": np.tile([1, 2], 40), "class_weight": "balanced", "folds": 3, "seed": 3}
    tuned = jb.tune(model, "l2", *data, **options)
    grid = np.r_[tuned.best["l2"], np.logspace(-1, 3, 18)]
    swept = jb.sweep(model, {"l2": grid}, *data, **options)
    assert swept.best == tuned.best and swept.best_score == pytest.approx(tuned.best_score, 1e-4)


def test_l1_and_a_metric_where_higher_is_better():
    x, y, _ = draw([1, 0, 0, 0])
    tuned = jb.tune(RIDGE, "l1", x, y, folds=FOLDS, metric="r2")
    swept = jb.sweep(RIDGE, {"l1": np.logspace(0, 3, 19)}, x, y, folds=FOLDS, metric="r2")
    assert tuned.best_score >= swept.best_score - 1e-6 and (np.diff(tuned.history) > 0).all()


@pytest.mark.parametrize("bottom", [-40, -9, 0, 12, 40])
def test_the_scan_finds_a_dip_between_two_plateaus(bottom):
    def curve(position):
        shrinkage = 1 / (1 + np.exp(bottom - position))
        return 1 + shrinkage**2 + 0.7 * (1 - shrinkage) ** 2  # noise, bias and variance

    positions, losses = scan(curve, 0.0)
    assert abs(positions[losses.argmin()] - bottom) < 1


def test_descent_steps_back_from_a_failed_fit():
    def evaluate(position):
        loss = np.inf if position[0] > 0.5 else 1 + ((position - 0.4) ** 2).sum()
        return Point(position, loss, 2 * (position - 0.4))

    assert list(descend(evaluate, np.zeros(2)))[-1].position == pytest.approx([0.4, 0.4], abs=1e-3)


@pytest.mark.parametrize(
    ("setting", "options", "message"),
    [
        ("intercept", {}, "not a continuous"),
        ("l2", {"share": [0, 1]}, "has 2 labels.*40 features"),
        ("l2", {"share": "all"}, '"each"'),
        ("l2", {"share": {"a": 0}}, "frame"),
        ("l2", {"share": "each", "folds": 2}, "three or more"),
        ("l2", {"steps": -1}, "steps"),
        ("l2", {"metric": "roc_auc"}, "smooth"),
    ],
)
def test_bad_input_is_named(setting, options, message):
    x, y, _ = draw([1, 0, 0, 0])
    with pytest.raises(ValueError, match=message):
        jb.tune(jb.LogisticRegression(), setting, x, y > 0, **options)

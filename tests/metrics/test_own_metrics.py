"""Metrics that are made by a call: `top_k`, `per_label`, and the user's own."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special
from sklearn import metrics as reference

import jaxbasics as jb
from jaxbasics.core.weight_check import check_weight_is_used
from jaxbasics.metrics import Metric, per_label, top_k

RNG = np.random.default_rng(0)
LOGITS, WEIGHT = RNG.normal(size=(60, 5)), RNG.integers(4, size=60) * 0.7
CLASS, LABELS = RNG.integers(5, size=60), RNG.integers(2, size=(60, 5))


def score(metric, *arguments):
    return float(jax.jit(metric.__call__)(*arguments))


@pytest.mark.parametrize("k", [1, 3])
def test_top_k_matches_scikit_learn(k):
    expected = reference.top_k_accuracy_score(CLASS, LOGITS, k=k, sample_weight=WEIGHT)
    assert score(top_k(k), LOGITS, CLASS, WEIGHT) == pytest.approx(expected)


def test_top_1_is_accuracy_even_with_ties_and_enough_guesses_never_miss():
    for logits, y in [(LOGITS.round(), CLASS), (LOGITS[:, 0].round(), LABELS[:, 0])]:
        assert score(top_k(1), logits, y) == score(jb.metrics.accuracy, logits, y)
    assert score(top_k(9), LOGITS, CLASS) == 1


@pytest.mark.parametrize("k", [0, 1.0, True, "5"])
def test_top_k_takes_a_count(k):
    with pytest.raises(ValueError, match="whole number"):
        top_k(k)


def test_made_metrics_are_one_object_each_and_survive_pickling():
    for metric in (top_k(5), per_label(jb.metrics.f1)):
        assert pickle.loads(pickle.dumps(metric)) is metric
    assert [top_k(5).name, per_label(jb.metrics.f1).name] == ["top_5", "f1"]


def test_per_label_is_the_macro_average():
    p, options = special.expit(LOGITS), {"sample_weight": WEIGHT}
    expected = {
        "f1": reference.f1_score(LABELS, p > 0.5, average="macro", **options),
        "roc_auc": reference.roc_auc_score(LABELS, p, **options),
        "accuracy": 1 - reference.hamming_loss(LABELS, p > 0.5, **options),
        "log_loss": reference.log_loss(LABELS.ravel(), p.ravel(), sample_weight=WEIGHT.repeat(5)),
    }
    for name, value in expected.items():
        metric = per_label(getattr(jb.metrics, name))
        assert score(metric, LOGITS, LABELS, WEIGHT) == pytest.approx(value, rel=1e-5)
    assert np.isnan(score(metric, LOGITS, LABELS + np.eye(5)[:1] * 2, WEIGHT))
    for unsuited in (top_k(2), jb.metrics.mse, "f1"):
        with pytest.raises(ValueError, match="two classes"):
            per_label(unsuited)


@pytest.mark.parametrize("metric", [jb.metrics.accuracy, jb.metrics.f1, top_k(2)], ids=repr)
def test_a_soft_label_counts_as_a_row_of_each_class(metric):
    shares = special.softmax(LABELS * 2.0, axis=1)
    rows = LOGITS.repeat(5, axis=0), np.tile(np.arange(5), 60), shares.ravel()
    assert score(metric, LOGITS, shares) == pytest.approx(score(metric, *rows), rel=1e-5)


def scaled_error(outputs, targets, weight, scale):
    return scale * abs(outputs - targets).mean()


@pytest.mark.parametrize(
    ("function", "task", "shape"),
    [
        (functools.partial(scaled_error, scale=2), "regression", ()),
        (lambda z, y, w: abs(z - y).max(), "regression", ()),
        (lambda z, y, w: (w * abs(z - y)).mean(), "regression", ()),
        (lambda z, y, w: (z.argmax(1) == y.argmax(1)).mean(), "classification", (100,)),
    ],
)
def test_a_metric_that_counts_idle_rows_is_caught(function, task, shape):
    with pytest.raises(ValueError, match="cost changes when rows of zero weight"):
        check_weight_is_used(Metric(function, higher_is_better=False, name="cost"), task, shape)


def test_sweeps_refuse_such_a_metric_and_name_a_sound_one():
    x, y, folds = LOGITS[:, 1:], LOGITS[:, 0], jb.splits.kfold(60, 2)
    model, grid = jb.LinearRegression(), {"l2": [1.0]}
    blind = Metric(lambda z, y, w: abs(z - y).mean(), higher_is_better=False)
    for given in (folds, "loo"):
        with pytest.raises(ValueError, match="zero weight"):
            jb.sweep(model, grid, x, y, folds=given, metric=blind)
    traced = Metric(lambda z, y, w: jnp.abs(z - y).max(), higher_is_better=False)
    with pytest.raises(ValueError, match="zero weight"):
        jax.jit(lambda x: jb.cv_scores(model, grid, x, y, folds, metric=traced))(x)

    sound = Metric(lambda z, y, w: w @ abs(z - y) / w.sum(), higher_is_better=False, name="miss")
    table = jb.sweep(model, grid, x, y, folds=folds, metric=[sound, "mae"]).table()
    assert table["miss_mean"][0] == pytest.approx(table["mae_mean"][0])

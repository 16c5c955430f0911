import itertools
from functools import partial

import jax
import numpy as np
import pytest
from scipy import special
from sklearn import metrics as reference

import jaxbasics as jb

ROWS = 60
BY_LABEL = {
    "accuracy": reference.accuracy_score,
    "balanced_accuracy": reference.balanced_accuracy_score,
}
BY_CLASS = {
    "precision": reference.precision_score,
    "recall": reference.recall_score,
    "f1": reference.f1_score,
}
BY_PROBABILITY = {
    "log_loss": reference.log_loss,
    "brier": reference.brier_score_loss,
    "roc_auc": partial(reference.roc_auc_score, multi_class="ovr"),
    "average_precision": reference.average_precision_score,
}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", [*BY_LABEL, *BY_CLASS, *BY_PROBABILITY])
def test_classification_metrics_match_scikit_learn(name, classes, x64):
    metric = jax.jit(getattr(jb.metrics, name).__call__)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        y, weight = rng.integers(classes, size=ROWS), rng.integers(4, size=ROWS) * 0.7
        if classes == 2:
            logits = (y + rng.normal(size=ROWS)).round()  # with many ties, and exact zeros
            p, predicted = special.expit(logits), logits >= 0
        else:
            logits = np.eye(classes)[y] + rng.normal(size=(ROWS, classes))
            p, predicted = special.softmax(logits, axis=1), logits.argmax(1)
        if name in BY_CLASS:
            average = "binary" if classes == 2 else "macro"
            expected = BY_CLASS[name](y, predicted, sample_weight=weight, average=average)
        else:
            function = (BY_LABEL | BY_PROBABILITY)[name]
            expected = function(y, predicted if name in BY_LABEL else p, sample_weight=weight)
        assert metric(logits, y, weight) == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(ROWS,), (ROWS, 3)])
def test_regression_metrics_match_scikit_learn(shape, x64):
    rng = np.random.default_rng(0)
    (y, predicted), weight = rng.normal(size=(2, *shape)), rng.random(ROWS)
    mse = reference.mean_squared_error(y, predicted, sample_weight=weight)
    expected = {
        "mse": mse,
        "rmse": np.sqrt(mse),
        "mae": reference.mean_absolute_error(y, predicted, sample_weight=weight),
        "r2": reference.r2_score(y, predicted, sample_weight=weight),
    }
    for name, value in expected.items():
        assert getattr(jb.metrics, name)(predicted, y, weight) == pytest.approx(value)


def test_auc_with_ties_in_every_order():
    auc = jax.jit(jb.metrics.roc_auc.__call__)
    y, scores = np.array([1, 0, 1, 0]), np.array([0.3, 0.3, 0.7, 0.1])
    for order in map(list, itertools.permutations(range(4))):
        assert auc(scores[order], y[order]) == 0.875
    assert auc(np.ones(4), y) == 0.5


def test_undefined_scores_are_nan():
    assert np.isnan(jb.metrics.roc_auc(np.arange(4.0), np.ones(4)))
    assert np.isnan(jb.metrics.r2(np.arange(7.0), np.full(7, 0.1)))
    assert np.isnan(jb.metrics.accuracy([np.nan, 1], [0, 1]))

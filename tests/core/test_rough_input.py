"""Half precision, junk in rows of zero weight, and bad labels, in the losses and metrics."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse
from numpy.testing import assert_allclose

import jaxbasics as jb
from jaxbasics.core.estimator import checked_rows

RNG = np.random.default_rng(0)
OUTPUTS = RNG.uniform(0.5, 2, (12, 3)).astype(np.float32)
ONE_HOT = np.eye(3, dtype=np.float32)[np.arange(12) % 3]
METRICS = [each for each in vars(jb.metrics).values() if isinstance(each, jb.metrics.Metric)]
METRICS += [jb.metrics.top_k(2)]


def test_half_precision_counts_classes_and_rows_rightly():
    assert jax.jit(jb.metrics.accuracy)(jnp.eye(300, dtype=jnp.bfloat16), np.arange(300)) == 1
    errors = np.full(70_000, 300, np.float16)
    assert jax.jit(jb.metrics.mse)(errors, 0 * errors) == pytest.approx(300**2, rel=1e-3)


def test_an_activation_keeps_half_precision_but_sums_in_float32():
    shares = jb.softmax(np.zeros(70_000, np.float16))
    assert shares.dtype == np.float16
    assert_allclose(shares[0], 1 / 70_000, rtol=0.01)


@pytest.mark.parametrize("name", jb.losses.__all__)
def test_a_loss_of_half_precision_is_float32_under_strict_promotion(name):
    with jax.numpy_dtype_promotion("strict"):
        loss = jax.eval_shape(getattr(jb.losses, name), np.float16(OUTPUTS), ONE_HOT > 0)
    assert loss.dtype == np.float32


@pytest.mark.parametrize("metric", METRICS, ids=str)
def test_a_metric_ignores_what_a_row_of_zero_weight_holds(metric):
    targets = ONE_HOT if metric.task == "classification" else OUTPUTS[::-1]
    weight, score = np.arange(12) > 0, jax.jit(metric.__call__)
    with jax.numpy_dtype_promotion("strict"):
        expected = score(OUTPUTS, targets, weight)
        for junk in (np.nan, np.inf, 1e38, -1, 0, 1):
            spoiled = (np.where(weight[:, None], part, junk) for part in (OUTPUTS, targets))
            assert score(*spoiled, weight) == pytest.approx(float(expected), rel=1e-5), junk


@pytest.mark.parametrize(
    ("logits", "labels"),
    [(OUTPUTS[:, 0], 2 * ONE_HOT[:, 0] - 1), (OUTPUTS, 1 - ONE_HOT)],
    ids=["plus and minus one", "multi-hot"],
)
def test_bad_labels_are_refused_or_give_nan(logits, labels):
    with pytest.raises(ValueError, match="one-hot"):
        jb.metrics.f1(logits, labels)

    @jax.jit
    def results(logits, labels):
        losses = (jb.losses.log_loss, jb.losses.focal, jb.losses.dice)
        return [jb.metrics.f1(logits, labels), *(loss(logits, labels).sum() for loss in losses)]

    assert np.isnan(results(logits, labels)).all()


def test_a_class_number_must_be_whole_and_in_range():
    losses = jb.losses.softmax_cross_entropy(np.zeros((4, 3)), [2, 1.5, 3, -1])
    assert_allclose(losses, [np.log(3), np.nan, np.nan, np.nan], rtol=1e-6)


def test_a_sparse_row_of_zero_weight_may_hold_nan():
    x = sparse.BCSR.fromdense(jnp.array([[np.nan, 0], [0, 2]]))
    rows = checked_rows(jb.LinearRegression(), x, np.ones(2), np.array([0, 1]))
    assert_allclose(rows.x.todense(), [[1, 0], [0, 2]])


def test_cv_loss_ignores_a_row_that_no_fold_uses():
    x, y = np.float32([[0], [1], [3], [np.nan]]), np.float32([0, 2, 5, np.nan])
    folds = jb.Folds(np.array([[1, 1, 0, 0]]), np.array([[0, 0, 1, 0]]))
    assert jax.jit(jb.cv_loss)(jb.KNeighborsRegressor(1), x, y, folds) == (5 - 2) ** 2 / 2


def test_a_verb_takes_no_class_from_padding_rows():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(60, 3)), np.arange(60) % 3
    y = (x[:, 0] + rng.logistic(size=60) > 0).astype(int)
    padded = jb.fit(jb.LogisticRegression(), x, np.where(weight > 0, y, -1), weight=weight)
    assert padded.classes.tolist() == [0, 1]
    assert_allclose(padded.coef, jb.fit(jb.LogisticRegression(), x, y, weight=weight).coef)
    counted = jb.fit(jb.LogisticRegression(), x, np.where(weight < 2, y, -1), weight=weight)
    assert counted.classes.tolist() == [-1, 0, 1]


def test_an_array_that_was_used_under_x64_is_float32_again_afterwards():
    x = np.arange(6.0).reshape(3, 2)
    with jax.enable_x64(True):
        scaled = jax.jit(lambda factor: jnp.asarray(x) * factor)
        scaled(1.0)
    assert jb.StandardScaler().solve(x)[0].scale.dtype == np.float32

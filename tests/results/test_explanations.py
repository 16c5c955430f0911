import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import jaxbasics as jb
from jaxbasics import plots
from jaxbasics.results import variants

RNG = np.random.default_rng(0)
ROWS = 300
SIZE, NOISE = RNG.normal(size=(2, ROWS))
KIND = RNG.choice(["a", "b", "c"], ROWS)
FRAME = pl.DataFrame({"noise": NOISE, "kind": KIND, "size": SIZE})
Y = 3 * SIZE + 2 * (KIND == "b")
LABELS = np.where(Y + RNG.logistic(size=ROWS) > 0, "yes", "no")


@pytest.fixture(scope="module")
def line():
    return jb.fit(jb.LinearRegression(l2=1e-9), FRAME, Y)


@pytest.fixture(scope="module")
def classifier():
    return jb.fit(jb.LogisticRegression(), FRAME, LABELS, positive="no")


def test_a_shuffle_adds_twice_the_variance_of_a_columns_term(line):
    found = line.importance(FRAME, Y, repeats=20)
    assert found.columns == ["size", "kind", "noise"]
    assert_allclose(found.mean, [2 * np.var(3 * SIZE), 8 * np.var(KIND == "b"), 0], 0.05, 1e-9)
    assert 0 < found.spread[0] < 0.1 * found.mean[0]
    assert found.table().row(0) == ("size", found.mean[0], found.spread[0])
    assert ">kind</text>" in plots.svg(found.plot())


def test_batches_equal_a_loop_over_shuffled_frames(classifier, monkeypatch):
    monkeypatch.setattr(variants, "BATCH_CELLS", 3 * 7 * ROWS)
    fitted, generator = classifier.with_threshold(0.8), np.random.default_rng(0)
    orders = [generator.permutation(ROWS) for _ in range(2)]
    found = fitted.importance(FRAME, LABELS, metric="accuracy", repeats=2)
    assert found.score == pytest.approx(np.mean(fitted.predict(FRAME) == LABELS))
    for name, losses in zip(found.columns, found.losses, strict=True):
        shuffled = [FRAME.with_columns(FRAME[name].gather(order)) for order in orders]
        scores = [np.mean(fitted.predict(frame) == LABELS) for frame in shuffled]
        assert_allclose(found.score - losses, scores)


def test_sparse_rows_are_varied_as_dense_ones_are(line):
    x = line._read(FRAME)
    changes = [(slice(0, 1), x[::-1, :1]), (slice(1, 4), x[::-1, 1:4])]
    (dense,), (kept,) = (
        variants.varied_outputs(line, each, changes, 2) for each in (x, sparse.csr_array(x))
    )
    assert_allclose(kept, dense, atol=1e-12)


def test_effects_of_a_line_are_its_terms(line):
    effects = line.effects(FRAME)
    values, mean = effects.columns["size"]
    assert np.diff(values).min() > 0 and values[0] < -2 and values[-1] > 2
    assert_allclose(mean[:, 0], 3 * np.array(values) + 2 * np.mean(KIND == "b"))
    levels = effects.table().filter(column="kind")
    assert levels["level"].to_list() == ["a", "b", "c"]
    assert_allclose(levels["prediction"], 3 * SIZE.mean() + np.array([0, 2, 0]))
    assert [ax.get_xlabel() for ax in effects.plot().axes] == ["size", "kind", "noise"]


def test_a_classifiers_effect_is_the_positive_class_mean_probability(classifier):
    effects = classifier.effects(FRAME, ["kind"])
    logits = classifier.decision_function(FRAME.with_columns(kind=pl.lit("c")))
    assert effects.columns["kind"].mean[2, 0] == pytest.approx(special.expit(logits).mean())
    assert "probability of no" in repr(effects)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fitted: fitted.importance(FRAME), "needs each row's target"),
        (lambda fitted: fitted.importance(FRAME, LABELS[1:]), "equally many"),
        (lambda fitted: fitted.importance(FRAME, Y > 0), "the model's classes"),
        (lambda fitted: fitted.importance(FRAME, LABELS, repeats=1), "2 or more"),
        (lambda fitted: fitted.effects(FRAME, ["age"]), "no effect of 'age'"),
    ],
)
def test_bad_input_is_named(classifier, call, message):
    with pytest.raises(ValueError, match=message):
        call(classifier)

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

import jaxbasics as jb
from jaxbasics import plots
from jaxbasics.data.spans import Span
from jaxbasics.results.explanation import variants
from jaxbasics.results.explanation.correlation import Correlations, correlated_groups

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
    changes = [(slice(0, 1), x[::-1, :1]), (np.array([4, 0]), x[::-1, [4, 0]])]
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


COPIES = np.where(KIND == "b", 1, 20) * (SIZE < 1)


@pytest.mark.parametrize("rows", [12, ROWS])
def test_weighted_importance_is_that_of_repeated_rows(line, rows):
    copies = COPIES[:rows]
    terms = {"size": 3 * SIZE[:rows], "kind": 2.0 * (KIND[:rows] == "b")}
    found = line.importance(FRAME[:rows], Y[:rows], weight=copies, repeats=20)
    means = dict(zip(found.columns, found.mean, strict=True))
    for name, term in terms.items():
        assert means[name] == pytest.approx(2 * np.var(term.repeat(copies)), rel=0.1)


@pytest.mark.parametrize(("tiles", "tolerance"), [(1, 1e-6), (3, 0.1)])
def test_weighted_effects_are_those_of_repeated_rows(line, tiles, tolerance):
    effects = line.effects(pl.concat([FRAME] * tiles), weight=np.tile(COPIES, tiles))
    expected = 3 * SIZE.repeat(COPIES).mean() + np.array([0, 2, 0])
    assert_allclose(effects.columns["kind"].mean[:, 0], expected, atol=tolerance)
    ends = np.quantile(SIZE.repeat(COPIES), [0.01, 0.99], method="inverted_cdf")
    assert_allclose(np.array(effects.columns["size"].values)[[0, -1]], ends)


def test_near_copies_with_opposite_coefficients_are_shuffled_together():
    gap = 1e-3 * np.random.default_rng(1).normal(size=ROWS)
    frame, y = FRAME.with_columns(twin=-NOISE + gap), Y + 100 * gap
    fitted = jb.fit(jb.LinearRegression(l2=1e-9), frame, y)
    assert set(fitted.importance(frame, y, max_correlation=1).columns[:2]) == {"noise", "twin"}

    found = fitted.importance(frame, y, repeats=20)
    assert found.columns == ["size", "kind", "noise", "twin"]
    assert_allclose(found.mean[2:], 2 * np.var(100 * gap), rtol=0.1)
    assert found.groups == [["noise", "twin"]]
    assert found.table()["group"].to_list() == [None, None, 1, 1]
    assert "shuffled together" in repr(found) and "shuffled together" in found._repr_html_()
    assert ">noise + twin</text>" in plots.svg(found.plot())


@pytest.mark.parametrize("table", [np.asarray, sparse.csr_array])
def test_correlations_are_weighted_and_take_a_blank_for_the_mean(table):
    x = np.c_[SIZE + 5, np.where(KIND == "a", np.nan, Y), np.full(ROWS, 0.1)]
    repeated = x.repeat(COPIES, 0)
    filled = np.where(np.isnan(repeated), np.nanmean(repeated, 0), repeated)
    found = Correlations(table(x), COPIES).with_values(SIZE)
    assert_allclose(found, [1, np.corrcoef(filled[:, :2].T)[0, 1], 0])


def test_a_copy_of_a_category_joins_it_but_one_shared_level_does_not():
    dummies = KIND[:, None] == np.array(["a", "b", "c"])
    other = np.c_[dummies[:, 0], ~dummies[:, 0] & (SIZE > 0), ~dummies[:, 0] & (SIZE <= 0)]
    x = 1.0 * np.c_[dummies, other, dummies[:, ::-1]]
    columns = [Span(name, "category", slice(3 * j, 3 * j + 3)) for j, name in enumerate("pqr")]

    def groups(rows):
        found = correlated_groups(x[:rows], np.ones(rows), columns, 0.9)
        return ["".join(column.name for column in group) for group in found]

    assert groups(ROWS) == ["pr", "q"]
    assert groups(3) == ["p", "q", "r"]  # on so few rows, anything correlates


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
        (lambda fitted: fitted.importance(FRAME, LABELS, max_correlation=90), "from 0 to 1"),
        (lambda fitted: fitted.effects(FRAME, weight=[1, 2]), "one weight for each row"),
        (lambda fitted: fitted.effects(FRAME, ["age"]), "no effect of 'age'"),
    ],
)
def test_bad_input_is_named(classifier, call, message):
    with pytest.raises(ValueError, match=message):
        call(classifier)

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxbasics as jb
from jaxbasics.data.dataset import read_dataset
from jaxbasics.search.arguments.leaks import leaks
from jaxbasics.search.arguments.timeline import read_timed_folds

RIDGE, LOGISTIC = jb.LinearRegression(), jb.LogisticRegression()
X, Y = np.random.default_rng(0).normal(size=(200, 3)), np.random.default_rng(1).normal(size=200)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def said(model, x, y, *, weight=None, folds=5, groups=None, times=None):
    _, dataset = read_dataset(model, x, y, weight=weight)
    folds, _ = read_timed_folds(folds, dataset, model.task, groups, times, 0)
    messages = leaks(dataset, folds)
    assert leaks(dataclasses.replace(dataset, x=sparse.csr_array(dataset.x)), folds) == messages
    return " ".join(messages)


def test_copies_count_only_across_folds():
    twice = np.arange(400) % 200
    assert "repeated" in said(RIDGE, X[twice], Y[twice])
    assert not said(RIDGE, X[twice], Y[twice], groups=twice)
    assert not said(RIDGE, X[twice], Y[twice], weight=np.arange(400) < 200)


@pytest.mark.parametrize("verb", ["sweep", "nested_cv", "learning_curve", "tune"])
def test_every_verb_warns(verb):
    twice = np.arange(80) % 40
    middle = {"learning_curve": [], "tune": ["l2"]}.get(verb, [{"l2": [1]}])
    with pytest.warns(jb.FitWarning, match="repeated"):
        getattr(jb, verb)(RIDGE, *middle, X[twice], Y[twice] + X[twice, 0], folds=2)


@pytest.mark.parametrize("rows", [100, 3000, 30_000])
@pytest.mark.parametrize(("columns", "levels"), [(1, 20), (2, 40), (3, 40), (8, 2), (16, 2)])
def test_rows_that_agree_by_chance_are_no_leak(rows, columns, levels):
    rng = np.random.default_rng(0)
    assert not said(LOGISTIC, rng.integers(0, levels, (rows, columns)), rng.integers(0, 2, rows))


@pytest.mark.parametrize(
    ("model", "y", "column"),
    [
        (RIDGE, Y, -np.exp(Y)),
        (LOGISTIC, Y > 0, (Y > 0) + X[:, 0] / 100),
        (LOGISTIC, Y > 1, np.where(Y > 1, Y, 0)),
        (LOGISTIC, np.digitize(Y, [-1, 1]), np.array(["b", "a", "c"])[np.digitize(Y, [-1, 1])]),
    ],
)
def test_a_column_that_restates_the_target_is_named(model, y, column):
    assert "column 'later' alone" in said(model, FRAME.assign(later=column), y)


def test_a_strong_feature_is_no_leak():
    assert not said(RIDGE, X, X[:, 0] + Y / 10)
    assert not said(LOGISTIC, X, X[:, 0] > 0)
    assert not said(LOGISTIC, *jb.load_example("iris"))


@pytest.mark.parametrize("dtype", ["int8", "bool", "boolean", "category", "str"])
def test_a_frame_that_holds_the_target_is_refused(dtype):
    frame = FRAME.assign(left=Y > 0).astype({"left": dtype})
    for y in (frame["left"], frame[["left"]]):
        with pytest.raises(ValueError, match="still has the target, 'left'"):
            jb.fit(LOGISTIC, frame, y)


@pytest.mark.parametrize("name", ["y", "weight", "groups", "times", "folds"])
def test_an_index_in_another_order_draws_a_warning(name):
    values = pd.Series(np.arange(200) % 10 + 1)
    with pytest.warns(jb.FitWarning, match=f"index of {name} has the same labels"):
        said(RIDGE, FRAME, **{"y": Y} | {name: values[::-1]})
    assert not said(RIDGE, FRAME, **{"y": Y} | {name: values.set_axis(values.index + 500)})

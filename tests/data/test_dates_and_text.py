"""Dates and free text, for a model that asks for them by name."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

import jaxbasics as jb
from jaxbasics.data.dataset import read_dataset
from jaxbasics.data.tables import from_frame, infer_schema, words
from jaxbasics.data.vocabulary import for_fold

RNG = np.random.default_rng(0)
WORDS = np.array([f"w{number}" for number in range(80)])
CHANCES = 1 / np.arange(1, 81) / (1 / np.arange(1, 81)).sum()
NOTES = pd.DataFrame(
    {
        "note": [" ".join(RNG.choice(WORDS, 6, p=CHANCES)) for _ in range(60)],
        "size": RNG.normal(size=60),
    }
)
Y = NOTES["note"].str.count(r"\bw0\b").to_numpy() + NOTES["size"].to_numpy()
FOLDS = jb.splits.kfold(60, 3)
RIDGE = jb.Pipeline(jb.TextFeatures("note"), jb.LinearRegression(l2=0.5))


def refitted_scores(model):
    """From fits that are given nothing but their fold's rows."""
    return [
        np.mean((jb.fit(model, NOTES[train], Y[train]).predict(NOTES[test]) - Y[test]) ** 2)
        for train, test in zip(FOLDS.train > 0, FOLDS.test > 0, strict=True)
    ]


def test_words_are_scikit_learns_tf_idf_and_are_not_standardised(tmp_path):
    model = jb.Pipeline(jb.TextFeatures(["note"]), jb.StandardScaler(), jb.LinearRegression(l2=0.5))
    jb.fit(model, NOTES, Y).save(tmp_path / "model")
    size = (NOTES["size"] - NOTES["size"].mean()) / NOTES["size"].std(ddof=0)
    x = np.c_[TfidfVectorizer().fit_transform(NOTES["note"]).toarray(), size]
    expected = Ridge(0.5).fit(x, Y).predict(x)
    np.testing.assert_allclose(jb.load(tmp_path / "model").predict(NOTES), expected, atol=1e-5)


@pytest.mark.parametrize("most_words", [1000, 40])
@pytest.mark.parametrize("last", [jb.LinearRegression(), jb.KNeighborsRegressor(k=1)])
def test_a_folds_features_are_those_of_its_own_vocabulary(monkeypatch, most_words, last):
    monkeypatch.setattr(words, "MAX_SPARSE_LEVELS", most_words)
    _, dataset = read_dataset(jb.Pipeline(jb.TextFeatures("note"), last), NOTES, Y)
    train, table = np.arange(60) < 45, from_frame(NOTES)
    fold = for_fold(dataset, train)
    x = fold.x if isinstance(fold.x, np.ndarray) else fold.x.toarray()
    monkeypatch.undo()
    own = infer_schema(table, text=["note"], training=np.flatnonzero(train))
    ours = dict(zip(dataset.schema.feature_names, x.T, strict=True))
    theirs = dict(zip(own.feature_names, own.encode(table).x.T, strict=True))
    # Words beyond the limit have no idf of their own, so they change a row's length only roughly.
    for name, values in ours.items():
        expected = theirs.get(name, np.zeros(60))
        np.testing.assert_allclose(values, expected, rtol=1e-9 if most_words > 80 else 0.05)


def test_each_fold_learns_its_own_vocabulary():
    result = jb.sweep(RIDGE, {}, NOTES, Y, folds=FOLDS, dtype=np.float64)
    expected = refitted_scores(RIDGE)
    np.testing.assert_allclose(result.scores[0], expected, 1e-5)
    folded, test = result.out_of_fold(), FOLDS.test[1] > 0
    on_fold = result.fitted_on_fold(1).predict(NOTES[test])
    np.testing.assert_allclose(folded.predicted[test], on_fold, atol=1e-4)


def test_so_does_a_fold_of_a_model_off_the_engine():
    model = jb.Pipeline(jb.TextFeatures("note"), jb.KNeighborsRegressor(k=3))
    result = jb.sweep(model, {}, NOTES, Y, folds=FOLDS, dtype=np.float64)
    np.testing.assert_allclose(result.scores[0], refitted_scores(model), 1e-6)


def test_dates_and_text_are_used_only_if_they_are_named():
    frame = NOTES.assign(day=pd.date_range("2024-01-01", periods=60))
    with pytest.warns(jb.FitWarning, match="Set aside '(note|day)'.*first in a Pipeline"):
        assert list(jb.fit(jb.LinearRegression(), frame, Y).schema.spans) == ["size"]
    by_setting = jb.LinearRegression(l2={"note": 3.0, "day": 1.0})
    assert list(jb.fit(by_setting, frame, Y).schema.spans) == ["note", "size", "day"]

    weekly = 5.0 * (frame["day"].dt.day_of_week == 6) + np.arange(60) / 10
    model = jb.Pipeline(jb.DateFeatures("day"), jb.LinearRegression(l2=1e-9))
    later = pd.DataFrame({"day": ["2024-03-02", "2024-03-03"]})
    predicted = jb.fit(model, frame[["day"]], weekly).predict(later)
    np.testing.assert_allclose(predicted, [6.1, 11.2], atol=1e-4)


@pytest.mark.parametrize(
    ("step", "X", "message"),
    [
        (jb.TextFeatures("notes"), NOTES, "Did you mean 'note'"),
        (jb.DateFeatures("size"), NOTES, "named as dates, but it reads as a number"),
        (jb.TextFeatures([0]), NOTES, "takes the names of columns"),
        (jb.TextFeatures("note"), np.ones((60, 1)), "X has none"),
    ],
)
def test_a_wrong_request_is_refused(step, X, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(jb.Pipeline(step, jb.LinearRegression()), X, Y)

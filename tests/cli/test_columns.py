"""Words, many categories, rare categories and units, through the commands."""

import numpy as np
import polars as pl
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxbasics as jb
from jaxbasics.cli.options import Sweep
from jaxbasics.cli.problem import read_problem
from jaxbasics.cli.sweep import read_contest
from jaxbasics.data.tables import from_frame, read_table


@pytest.fixture(scope="module")
def messages():
    rng = np.random.default_rng(0)
    spam = np.arange(100) % 2 == 0
    usual = ["see", "you", "at", "home", "now", "call"]
    texts = [
        " ".join([*rng.choice(usual, 4), "prize" if bad else "dinner", f"w{row}"])
        for row, bad in enumerate(spam)
    ]
    return pl.DataFrame({"msg": texts, "label": np.where(spam, "spam", "ham")})


def test_words_are_learned_from_the_training_rows_and_saved(cli, messages, write, tmp_path):
    file, flags = write(messages), ["--target", "label", "--grid", "l2=0.1,1"]
    assert "--text msg" in cli.error("sweep", file, *flags)
    answer = cli.json("sweep", file, *flags, "--text", "msg", "--out", tmp_path / "out")
    assert answer["scores"]["accuracy"]["cv_score"] == 1

    fitted, y = jb.load(tmp_path / "out/model.safetensors"), messages["label"].to_numpy()
    train = jb.splits.train_test(100, stratify=y).train
    own_words = {word for word in fitted.schema.columns[0].levels if word.startswith("w")}
    assert own_words == {f"w{row}" for row in train}
    x = fitted.schema.encode(from_frame(messages)).x
    theirs = LogisticRegression(C=1 / answer["best"]["l2"], tol=1e-10).fit(x[train], y[train])
    predicted = cli.csv("predict", tmp_path / "out", file)["probability_spam"]
    np.testing.assert_allclose(predicted, theirs.predict_proba(x)[:, 1], atol=1e-3)
    assert cli.json("evaluate", tmp_path / "out", file)["scores"]["accuracy"] == 1


def test_a_model_that_needs_a_dense_matrix_says_its_size(cli, messages, write):
    flags = ["--target", "label", "--text", "msg", "--model", "knn", "--max-memory", "10kB"]
    message = cli.error("sweep", write(messages), *flags)
    assert "70.4 kB" in message and "linear model" in message


def test_a_rare_category_does_not_take_a_cluster(cli, write):
    group = np.arange(60) % 2
    spend = 10 * group + np.random.default_rng(0).normal(size=60)
    file = write(pl.DataFrame({"spend": spend, "region": ["east"] * 58 + ["north", "west"]}))
    labels = cli.json("cluster", file, "--k", "2,4")["labels"]
    assert labels in (group.tolist(), (1 - group).tolist())


def test_many_categories_stay_sparse_and_give_the_dense_answer(cli, write):
    rng = np.random.default_rng(0)
    shop, size = np.arange(750) % 250, rng.normal(1e4, 1, 750)
    y = shop % 7 + size + rng.normal(size=750)
    size[::9] = np.nan
    frame = pl.DataFrame({"shop": [f"s{each}" for each in shop], "size": size})
    file, flags = write(frame.with_columns(y=y)), ["--target", "y", "--grid", "l2=1,10"]
    answer = cli.json("sweep", file, *flags, "--test-size", 0, "--max-memory", "1MB")

    model = jb.Pipeline(jb.Imputer(), jb.StandardScaler(), jb.LinearRegression(**answer["best"]))
    fitted = jb.fit(model, frame, y)
    x = fitted.schema.encode(from_frame(frame)).x
    theirs = make_pipeline(SimpleImputer(), StandardScaler(), Ridge(answer["best"]["l2"]))
    np.testing.assert_allclose(fitted.predict(frame), theirs.fit(x, y).predict(x), atol=1e-3)
    folds = [(a > 0, b > 0) for a, b in zip(*jb.splits.kfold(750, 5), strict=True)]
    errors = [np.mean((theirs.fit(x[a], y[a]).predict(x[b]) - y[b]) ** 2) for a, b in folds]
    assert answer["cv_score"] == pytest.approx(np.mean(errors), rel=1e-3)


def test_only_auto_learns_from_dates_and_blanks(write):
    days = np.datetime64("2023-01-01") + np.arange(400).astype("m8[D]")
    frame = pl.DataFrame({"day": days, "price": [1.5, 2.5, 4, None] * 100, "y": np.arange(400) % 7})
    table = read_table(write(frame))

    def features(**flags):
        problem = read_problem(table, options := Sweep(target="y", test_size=0, **flags))
        first, *_ = read_contest(problem, options).entrants(problem.train)
        return first.features.schema.feature_names

    assert features() == features(time="day") == ["price"]
    found = features(model=["auto"])
    assert {"day trend", "day season sin 1", "day weekday=Monday", "price is blank"} < set(found)
    assert features(model=["auto"], time="day") == found

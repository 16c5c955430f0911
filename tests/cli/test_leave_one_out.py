"""`--folds loo`."""

import numpy as np
import polars as pl
import pytest
from sklearn import linear_model, preprocessing

LOO = ["--folds", "loo"]


def test_the_scores_and_the_baseline_are_leave_one_out(cli, customers, write):
    file = write(customers.select("age", "spend"))
    flags = ["--target", "spend", "--grid", "l2=1,100", "--metric", "mse", "--test-size", "0"]
    found = cli.json("sweep", file, *flags, *LOO)
    x, y = preprocessing.scale(customers.select("age")), customers["spend"].to_numpy()
    assert found["cv_score"] == pytest.approx(-linear_model.RidgeCV([1, 100]).fit(x, y).best_score_)
    others = (y.sum() - y) / (len(y) - 1)
    assert found["baseline"] == pytest.approx(np.mean((others - y) ** 2))


def test_the_summary_and_the_report(cli, customers, write, tmp_path):
    flags = ["--target", "churn", "--grid", "l2=0.1,1,10", "--test-size", "0", "--threshold", "f1"]
    shown = cli("sweep", write(customers), *flags, *LOO, "--out", tmp_path / "out")
    assert "3 candidates by leave-one-out" in shown.stdout
    report = (tmp_path / "out" / "report.html").read_text()
    assert "leave-one-out" in report and "Learning curve" in report
    assert len(pl.read_csv(tmp_path / "out" / "scores.csv")) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model logistic,knn", "leave out --model knn"),
        ("--model svm", "has a kink"),
        ("--group plan", "--group"),
        ("--time age", "--time"),
    ],
)
def test_what_it_cannot_do_is_refused(cli, customers, write, flags, message):
    assert message in cli.error(
        "sweep", write(customers), "--target", "churn", *LOO, *flags.split()
    )


@pytest.mark.parametrize("folds", ["1", "many"])
def test_other_folds_are_a_usage_error(cli, folds):
    assert "--folds" in cli("sweep", "--example", "iris", "--folds", folds, code=2).stderr

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxbasics as jb
from jaxbasics.cli.options import Sweep
from jaxbasics.cli.problem import read_problem
from jaxbasics.cli.sweep import read_contest
from jaxbasics.data.tables import read_table
from jaxbasics.results.sweeps import scores


def arrays(customers):
    """x, y, the test split and the folds, as a sweep with the default seed has them."""
    x, y = (
        customers["age", "spend", "plan"].to_dummies("plan").to_numpy(),
        customers["churn"].to_numpy(),
    )
    train, _, test = jb.splits.train_test(len(y), stratify=y)
    return x, y, train, test


def pairs(folds):
    return [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in zip(*folds, strict=True)]


def logistic(l2=1.0, **settings):
    return make_pipeline(StandardScaler(), LogisticRegression(C=1 / l2, tol=1e-10, **settings))


def test_every_score_agrees_with_scikit_learn(trained, customers):
    answer, (x, y, train, test) = trained[2], arrays(customers)
    model, folds = logistic(answer["best"]["l2"]), pairs(jb.splits.stratified(y[train]))

    def losses(model):
        return -cross_val_score(model, x[train], y[train], cv=folds, scoring="neg_log_loss")

    assert answer["cv_score"] == pytest.approx(losses(model).mean(), rel=1e-3)
    assert answer["cv_standard_error"] == pytest.approx(
        losses(model).std(ddof=1) / 5**0.5, rel=0.01
    )
    assert answer["baseline"] == pytest.approx(losses(DummyClassifier()).mean())
    held_back = model.fit(x[train], y[train]).predict_proba(x[test])
    assert answer["test_score"] == pytest.approx(metrics.log_loss(y[test], held_back), rel=1e-5)


def test_the_json_describes_the_table_and_the_split(trained):
    expected = {
        "rows": 200,
        "features": 5,
        "task": "classification",
        "model": "logistic",
        "metric": "log_loss",
        "classes": ["no", "yes"],
        "train_rows": 160,
        "test_rows": 40,
        "fitted_on": "training rows",
        "dropped_columns": {"id": "an id"},
        "warnings": [],
    }
    assert {key: trained[2][key] for key in expected} == expected


def test_the_summary_says_what_was_done(cli, customers, write):
    unlabelled = customers.head(3).with_columns(churn=None)
    file = write(
        pl.concat([customers, unlabelled], how="vertical_relaxed").rename({"id": "[red]id"})
    )
    result = cli("sweep", file, "--target", "CHURN")
    assert result.stdout.startswith("Best for churn: logistic, l2=")
    for words in ["±", "baseline", "3 rows without a target", "[red]id (", "160 training rows"]:
        assert words in result.stdout
    assert not result.stderr


def test_the_test_rows_change_only_the_test_score(cli, trained, customers, write):
    held_back = pl.int_range(200).is_in(arrays(customers)[3])
    edited = customers.with_columns(
        age=pl.when(held_back).then(1000).otherwise("age"),
        plan=pl.when(held_back).then(pl.lit("new")).otherwise("plan"),
    )
    answer = cli.json("sweep", write(edited), "--target", "churn")
    for key in ["features", "best", "cv_score", "baseline"]:
        assert answer[key] == trained[2][key]
    assert answer["test_score"] > trained[2]["test_score"]


def test_the_positive_class_the_weights_and_the_threshold(cli, trained, customers):
    flags = [
        "--positive",
        "NO",
        "--balanced",
        "--threshold",
        "0.8",
        "--metric",
        "log_loss,accuracy",
    ]
    answer = cli.json("sweep", trained[0], "--target", "churn", *flags)
    x, y, train, test = arrays(customers)
    model = logistic(answer["best"]["l2"], class_weight="balanced").fit(x[train], y[train])
    p = model.predict_proba(x[test])
    assert (answer["classes"], answer["threshold"]) == (["yes", "no"], 0.8)
    # Close, not equal: here the weights reach the scaler too.
    assert answer["test_score"] == pytest.approx(metrics.log_loss(y[test], p), rel=1e-3)
    accuracy = np.mean((p[:, 0] >= 0.8) == (y[test] == "no"))
    assert answer["scores"]["accuracy"]["test_score"] == pytest.approx(accuracy)


def test_a_tuned_threshold_and_the_simplest_candidate(cli, trained):
    flags = ["--threshold", "f1", "--select", "one_se"]
    answer = cli.json("sweep", trained[0], "--target", "churn", *flags)
    assert 0 < answer["threshold"] < 0.5  # the positives are the rarer class
    assert answer["best"]["l2"] > trained[2]["best"]["l2"]


def test_nested_regression_agrees_with_scikit_learn(cli, trained, customers):
    flags = ["--drop", "plan,churn", "--grid", "l2=1,100,10000", "--test-size", "0", "--nested"]
    answer = cli.json("sweep", trained[0], "--target", "spend", *flags)
    x, y = customers[["age"]].to_numpy(), customers["spend"].to_numpy()
    scoring = {"scoring": "neg_mean_squared_error"}
    inner = GridSearchCV(
        make_pipeline(StandardScaler(), Ridge()),
        {"ridge__alpha": [1, 100, 10000]},
        cv=pairs(jb.splits.kfold(160)),
        **scoring,
    )
    nested = -cross_val_score(inner, x, y, cv=pairs(jb.splits.kfold(200)), **scoring).mean()
    assert answer["nested_score"] == pytest.approx(nested, rel=1e-6)
    assert (answer["test_score"], answer["fitted_on"]) == (None, "all rows")
    assert any("baseline" in warning for warning in answer["warnings"])  # age says nothing of spend


def test_families_compete_by_cross_validation(cli, trained):
    flags = ["--model", "svm,knn", "--grid", "k=1,9", "--grid", "svm.l2=1,10"]
    answer = cli.json("sweep", trained[0], "--target", "churn", *flags)
    entries = {entry["model"]: entry for entry in answer["models"]}
    assert answer["metric"] == "accuracy"
    assert {name: list(entry["best"]) for name, entry in entries.items()} == {
        "svm": ["l2"],
        "knn": ["k"],
    }
    assert answer["cv_score"] == max(entry["cv_score"] for entry in entries.values())
    assert answer["best"] == entries[answer["model"]]["best"]


def test_the_default_neighbours_fit_the_earliest_fold(cli, customers, write):
    file = write(customers.head(30).with_row_index("day"))
    flags = ["--model", "knn", "--time", "day", "--folds", "2", "--test-size", "0"]
    assert cli.json("sweep", file, "--target", "age", *flags)["best"]["k"] <= 10


@pytest.mark.parametrize("flag", ["group", "time"])
def test_groups_and_times_stay_on_one_side(customers, write, flag):
    key = np.random.default_rng(1).permutation(200) // 4
    table = read_table(write(customers.with_columns(key=key)))
    problem = read_problem(table, options := Sweep(target="churn", **{flag: "key"}))
    contest = read_contest(problem, options)
    (entrant,) = contest.entrants(problem.train)
    train, test = (getattr(part, flag + "s") for part in (problem.train, problem.test))
    sides = [(train[a], train[b]) for a, b in pairs(contest._folds([entrant], problem.train))]
    for before, after in [(train, test), *sides]:
        assert before.max() < after.min() if flag == "time" else not set(before) & set(after)
    assert "key" in entrant.features.schema.dropped


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "Name the column to predict with --target"),
        ("--target chrun", "Did you mean 'churn'?"),
        ("--target churn --example iris", "either a FILE or --example"),
        ("--target churn --drop churn", "is the target"),
        ("--target churn --model forest", "not one of logistic, lasso, svm, knn, mlp"),
        ("--target spend --model svm", "--task changes it"),
        ("--target churn --model svm --metric log_loss", "an SVM gives none"),
        ("--target churn --metric mse", "not a metric for classification"),
        ("--target churn --grid k=1:5", "--grid k is not a setting"),
        ("--target churn --grid l2=-1,1", "negative"),
        ("--target churn --grid l2=big", "takes numbers"),
        ("--target churn --grid l2=0:1:5", "LOW above zero"),
        ("--target churn --grid l2", "KEY=VALUES"),
        ("--target churn --degree 0", "at least 1"),
        ("--target churn --positive maybe", "Choose from 'no', 'yes'"),
        ("--target plan --threshold f1", "exactly two classes"),
        ("--target churn --threshold 2", "between 0 and 1"),
        ("--target spend --balanced", "--task classification"),
        ("--target churn --test-size 20", "from 0 to below 1"),
        ("--target churn --folds 500", "more folds"),
        ("--target churn --group id --time age", "Give one"),
        ("--target churn --max-memory lots", "such as 500MB"),
        ("--target churn --resume", "--out"),
    ],
)
def test_a_mistake_gets_one_message(cli, customers, write, flags, words):
    assert words in cli.error("sweep", write(customers), *flags.split())


def test_the_input_is_never_overwritten(cli, customers, write):
    file = write(customers, "scores.csv")
    assert "overwrite an input" in cli.error(
        "sweep", file, "--target", "churn", "--out", file.parent
    )
    assert "is a file" in cli.error("sweep", file, "--target", "churn", "--out", file)
    assert pl.read_csv(file).equals(customers)


def test_a_tie_goes_to_the_first_family_despite_rounding(cli, data):
    flags = ["--target", "species", "--model", "logistic,svm"]
    answer = cli.json("sweep", data / "tables/penguins.csv", *flags)
    assert [entry["cv_score"] for entry in answer["models"]] == pytest.approx([273 / 275] * 2)
    assert answer["model"] == "logistic"


def test_the_baseline_is_pooled_where_the_folds_are_too_small():
    y = np.array([1.0, 2, 4, 9])
    one = np.ones(1)
    left_out = [scores.Predicted(np.delete(y, row).mean(), y[[row]], one) for row in range(4)]
    rmse = scores.score_folds((jb.metrics.rmse,), left_out)["rmse"].mean()
    assert rmse == pytest.approx(y.std() * 4 / 3)
    labels = [
        scores.Predicted(np.array(-label), np.array([label]), one) for label in (0.0, 1, 0, 1)
    ]
    auc = scores.score_folds((jb.metrics.roc_auc,), labels, np.array(0.0))["roc_auc"].mean()
    assert auc == pytest.approx(0.5)

"""Row weights and exposures, through the commands."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import optimize
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import jaxbasics as jb


def test_weights_count_in_training_and_in_every_score(cli, customers, write, tmp_path):
    y, weight = customers["churn"].to_numpy(), np.arange(200) % 4.0
    file, out = write(customers.with_columns(n=weight)), tmp_path / "out"
    flags = ["--target", "churn", "--weight", "n", "--grid", "l2=0.001", "--out", out]
    answer = cli.json("sweep", file, *flags)
    assert answer["dropped_columns"]["n"] == "the weights"

    train, _, test = jb.splits.train_test(200, stratify=y)
    x = customers.select("age", "spend", "plan").to_dummies("plan", drop_first=True).to_numpy()
    theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
    chance = theirs.fit(x[train], y[train], weight[train]).predict_proba(x)[:, 1]
    share = np.full(200, np.average(y[train] == "yes", weights=weight[train]))

    def loss(chance, rows=slice(None), weight=weight):
        return pytest.approx(
            metrics.log_loss(y[rows], chance[rows], sample_weight=weight[rows]), 1e-3
        )

    assert answer["test_score"] == loss(chance, test)
    assert answer["scores"]["log_loss"]["test_baseline"] == loss(share, test)
    assert cli.json("evaluate", out, file)["score"] == loss(chance)
    unweighted = cli.json("evaluate", out, write(customers, "plain.csv"))
    assert unweighted["score"] == loss(chance, weight=np.ones(200))
    assert "count alike" in unweighted["warnings"][0]


@pytest.mark.parametrize(("model", "power"), [([], 1), (["--model", "tweedie"], 1.5)])
def test_an_exposure_is_an_offset_of_its_logarithm(cli, write, tmp_path, model, power):
    rng = np.random.default_rng(0)
    x, years = np.c_[np.ones(200), rng.normal(size=200)], rng.uniform(0.1, 9, 200)
    y = rng.poisson(years * np.exp(x @ [-1, 0.5]))
    frame = pl.DataFrame({"age": x[:, 1], "years": years, "claims": y})
    flags = ["--target", "claims", "--exposure", "years", "--grid", "l2=0", "--test-size", 0]
    cli("sweep", write(frame), *flags, *model, "--out", out := tmp_path / "out")

    def mean(coef):
        return np.exp(x @ coef + np.log(years))

    root = optimize.root(lambda coef: x.T @ ((y - mean(coef)) * mean(coef) ** (1 - power)), [-1, 0])
    expected, fitted = mean(root.x), jb.load(out / "model.safetensors")
    np.testing.assert_allclose(cli.csv("predict", out, write(frame))["prediction"], expected, 1e-4)
    np.testing.assert_allclose(fitted.predict(frame), expected, 1e-4)
    total = 200 * metrics.mean_tweedie_deviance(y, expected, power=power)
    deviance = pytest.approx(total / 200, 1e-4)
    assert cli.json("evaluate", out, write(frame))["score"] == deviance
    assert fitted.importance(frame, y).score == deviance
    dispersion = ((y - expected) ** 2 / expected**power).sum() / 198
    assert fitted.summary().dispersion == pytest.approx(dispersion, 1e-4)
    variance = np.linalg.inv(x.T * expected ** (2 - power) @ x)[1, 1] * (dispersion if model else 1)
    spread = x[:, 1].var()
    assert fitted.summary().standard_error[1] == pytest.approx(np.sqrt(variance * spread), 1e-4)


def test_an_offset_column_is_added_to_the_logits(cli, write, tmp_path):
    rng = np.random.default_rng(0)
    age, score = rng.normal(size=(2, 200))
    y = rng.logistic(size=200) < age + score
    file = write(pl.DataFrame({"age": age, "score": score, "late": np.where(y, "yes", "no")}))
    flags = ["--target", "late", "--offset", "score", "--grid", "l2=0", "--test-size", 0]
    answer = cli.json("sweep", file, *flags, "--out", out := tmp_path / "out")
    assert answer["dropped_columns"]["score"] == "the offset"

    peer = sm.GLM(y, sm.add_constant(age), sm.families.Binomial(), offset=score).fit()
    np.testing.assert_allclose(cli.csv("predict", out, file)["probability_yes"], peer.mu, 1e-4)
    assert cli.json("evaluate", out, file)["score"] == pytest.approx(-peer.llf / 200, 1e-4)


@pytest.mark.parametrize(
    ("flags", "cell", "message"),
    [
        (["--weight", "n"], -1, "'-1' in line 5, but every row needs its weight"),
        (["--weight", "n"], None, "no value in line 5"),
        (["--exposure", "n"], 0, "needs its exposure, above zero"),
        (["--exposure", "n", "--model", "linear"], 1, "needs a log link"),
        (["--offset", "n"], None, "every row needs its offset"),
        (["--offset", "n", "--model", "knn"], 1, "Only the linear models"),
        (["--exposure", "n", "--weight", "N"], 1, "already weights"),
    ],
)
def test_bad_weights_and_exposures_are_refused(cli, customers, write, flags, cell, message):
    file = write(customers.with_columns(n=pl.Series([1, 2, 3, cell] * 50)))
    assert message in cli.error("sweep", file, "--target", "spend", *flags)

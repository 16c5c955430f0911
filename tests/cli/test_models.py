import re

import numpy as np
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn import metrics
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxbasics as jb
from jaxbasics.cli.families import read_families
from jaxbasics.cli.options import Sweep
from jaxbasics.cli.problem import read_problem
from jaxbasics.cli.sweep import read_contest
from jaxbasics.data.dataset import Dataset
from jaxbasics.data.tables import read_table
from jaxbasics.verbs.contest.huber_delta import with_huber_delta
from jaxbasics.verbs.contest.judging import choose_metrics
from tests.cli.test_sweep import pairs

RNG = np.random.default_rng(0)
SIZE, AGE = RNG.uniform(-2, 2, (2, 200))
MEAN = 1000 * np.exp(SIZE + np.cos(2 * AGE))
PRICES = pl.DataFrame({"size": SIZE, "age": AGE, "price": MEAN * RNG.gamma(400, 1 / 400, 200)})


def tried(file, **flags):
    options = Sweep(target="price", model=["auto"], **flags)
    problem = read_problem(read_table(file), options)
    return [each.family.name for each in read_contest(problem, options).entrants(problem.train)]


def test_auto_finds_a_curve_under_a_log_link(cli, write, tmp_path):
    flags = ["--model", "auto", "--metric", "rmse", "--out", tmp_path / "out"]
    answer = cli.json("sweep", write(PRICES.drop("size")), "--target", "price", *flags)
    assert {entry["model"] for entry in answer["models"]} == {
        "linear",
        "linear+pairs",
        "poisson+pairs",
    }
    assert "a smooth curve for each number" in answer["description"]
    assert answer["description"] in (tmp_path / "out/report.html").read_text("utf-8")

    ages = pl.DataFrame({"age": [0.0, np.pi / 2, 2.0, 1e6]})
    peak, trough, last, mistyped = cli.csv("predict", tmp_path / "out", write(ages))["prediction"]
    assert 4 < peak / trough < 14  # e² in truth
    assert mistyped == pytest.approx(last)


@pytest.mark.parametrize(
    ("price", "flags", "links"),
    [
        (pl.col("price"), {}, ["linear", "poisson"]),
        (pl.col("price") - 1000, {}, ["linear"]),
        (pl.col("size") + 9, {}, ["linear"]),
        (pl.col("price") > 1000, {}, ["logistic"]),
        (pl.col("price"), {"metric": ["gamma_deviance"]}, ["poisson"]),
    ],
)
def test_the_log_link_is_for_skewed_amounts(write, price, flags, links):
    expected = [links[0], *(f"{link}+pairs" for link in links)]
    assert tried(write(PRICES.with_columns(price=price)), **flags) == expected


def test_leave_one_out_tries_only_the_links(write):
    assert tried(write(PRICES), folds="loo") == ["linear", "poisson"]


def test_a_family_alone_is_judged_by_its_own_deviance(cli, write):
    flags = ["--model", "poisson", "--grid", "l2=1,10", "--test-size", "0"]
    answer = cli.json("sweep", write(PRICES), "--target", "price", *flags)
    peer = PoissonRegressor(alpha=answer["best"]["l2"] / 160, solver="newton-cholesky", tol=1e-10)
    expected = -cross_val_score(
        make_pipeline(StandardScaler(), peer),
        np.c_[SIZE, AGE],
        PRICES["price"].to_numpy(),
        cv=pairs(jb.splits.kfold(200)),
        scoring="neg_mean_poisson_deviance",
    )
    assert answer["metric"] == "poisson_deviance"
    assert answer["cv_score"] == pytest.approx(expected.mean(), rel=1e-3)


@pytest.mark.parametrize(
    ("models", "first"),
    [("gamma", "gamma_deviance"), ("gamma,tweedie,huber", "mse"), ("huber,quantile", "mae")],
)
def test_families_share_one_metric(models, first):
    options = Sweep(model=[models])
    families = read_families(options, "regression", "")
    assert choose_metrics([], [family.model for family in families])[0].name == first


def delta_of(x, y, weight=None, grid=None):
    (family,) = read_families(Sweep(model=["huber"], grid=grid), "regression", "")
    weight = np.ones(len(y)) if weight is None else weight
    return with_huber_delta(family, Dataset(x, y, weight)).model.delta


NOISE = np.random.default_rng(1).normal(size=200)
COLUMNS = np.c_[SIZE, AGE]


@pytest.mark.parametrize("slope", [0, 1e6])
@pytest.mark.parametrize("wild", [0, 1e15])
@pytest.mark.parametrize("table", [np.asarray, sparse.csr_array])
def test_hubers_delta_follows_the_noise_and_not_the_slope_or_a_wild_cell(slope, wild, table):
    y = slope * SIZE + 20 * NOISE + wild * (np.arange(200) == 5)
    expected = 1.345 * stats.median_abs_deviation(20 * NOISE, scale="normal")
    assert delta_of(table(COLUMNS), y) == pytest.approx(expected, rel=0.1)


def test_hubers_delta_obeys_weights_unless_given():
    loud = np.arange(200) >= 60
    y = SIZE + NOISE * np.where(loud, 100, 1)
    assert 0.8 < delta_of(COLUMNS, y, np.where(loud, 1e3, 1e6)) < 2
    assert delta_of(COLUMNS, y, grid=["delta=7"]) == 7


def test_hubers_delta_survives_an_exact_fit():
    wide = np.random.default_rng(2).normal(size=(40, 100))
    assert 0.3 < delta_of(wide, NOISE[:40]) < 3
    assert 0 < delta_of(COLUMNS, SIZE + 1e9 * (np.arange(200) == 5)) < 0.1
    assert delta_of(COLUMNS, np.ones(200)) > 0


def test_a_quantile_sets_the_metric_and_the_baseline(cli, write):
    flags = ["--model", "quantile", "--grid", "quantile=0.9"]
    answer = cli.json("sweep", write(PRICES), "--target", "price", *flags)
    train, _, test = jb.splits.train_test(200, validation=0)
    y = PRICES["price"].to_numpy()
    guess = np.full(40, np.quantile(y[train], 0.9, method="inverted_cdf"))
    expected = metrics.mean_pinball_loss(y[test], guess, alpha=0.9)
    assert answer["scores"]["pinball"]["test_baseline"] == pytest.approx(expected)
    assert answer["test_score"] < 0.7 * expected  # a grid blind to the units would flatten the line


@pytest.mark.parametrize(
    ("first", "flags", "words"),
    [
        (0, "--model gamma", "line 2.*above zero.*poisson or tweedie"),
        (0, "--model tweedie --grid power=1.5,2", "above zero"),
        (-1, "--model linear,poisson", "line 2.*--model poisson takes targets of zero or more"),
        (-1, "--metric poisson_deviance", "poisson_deviance takes"),
        (1, "--model auto --degree 2", "Leave out --degree"),
    ],
)
def test_a_mistake_gets_one_message(cli, write, first, flags, words):
    frame = PRICES.with_columns(PRICES["price"].clone().scatter(0, first))
    assert re.search(words, cli.error("sweep", write(frame), "--target", "price", *flags.split()))


def test_a_close_log_link_replaces_a_line_that_predicts_below_zero(cli, write):
    rng = np.random.default_rng(0)
    rooms = rng.choice([0, 1, 2], 200, p=[0.05, 0.45, 0.5])
    frame = pl.DataFrame({"rooms": rooms, "price": rng.gamma(0.3, np.array([0.1, 5, 15])[rooms])})
    flags = ["--target", "price", "--model", "auto", "--grid", "l2=0.001", "--test-size", "0"]
    first, second, _ = cli.json("sweep", write(frame), *flags)["models"]
    assert (first["model"], second["model"]) == ("poisson+pairs", "linear")
    assert 0 < first["cv_score"] - second["cv_score"] < second["cv_standard_error"]

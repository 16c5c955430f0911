"""For the same table and seed, Python and the command give the same numbers."""

import numpy as np
import polars as pl
import pytest

import jaxbasics as jb


def assert_same(result, answer):
    table = result.table()
    assert [entry["model"] for entry in answer["models"]] == table["model"].to_list()
    for key, column in [("cv_score", f"{result.metric}_mean"), ("difference", "difference")]:
        assert [entry[key] for entry in answer["models"]] == pytest.approx(table[column], 1e-9)
    assert (answer["metric"], answer["best"]) == (result.metric, result.best)
    assert answer["baseline"] == pytest.approx(result.baseline, 1e-9)
    assert answer["test_score"] == (result.test_score and pytest.approx(result.test_score, 1e-9))


def test_the_default_sweep(trained, customers):
    X, y = customers.drop("id", "churn"), customers["churn"]
    result = jb.compare(["logistic"], X, y, test_size=0.2)
    assert_same(result, trained[2])
    saved = jb.load(trained[1] / "model.safetensors")
    np.testing.assert_allclose(result.fitted.predict_proba(X), saved.predict_proba(X), 1e-9)


@pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")  # they are compared below
def test_auto_with_dates_text_blanks_weights_and_groups(cli, write):
    rng = np.random.default_rng(0)
    day = np.datetime64("2024-01-01") + (np.arange(200) % 50).astype("m8[D]")
    is_rushed = rng.random(200) < 0.5
    size = np.where(np.arange(200) % 20, rng.integers(3, size=200), np.nan)
    orders = pl.DataFrame(
        {
            "day": day,
            "size": pl.Series(size).fill_nan(None),
            "note": [
                f"please {'rush' if r else 'hold'} order {n}" for n, r in enumerate(is_rushed)
            ],
            "n": rng.integers(1, 3, 200),
            "shop": np.arange(200) // 5,
            "cost": 3 * is_rushed + 2 * np.is_busday(day) + rng.normal(0, 0.3, 200) - 5,
        }
    )
    flags = ["--model", "auto", "--weight", "n", "--group", "shop", "--seed", 3, "--folds", 2]
    answer = cli.json("sweep", write(orders), "--target", "cost", *flags)
    X, options = orders["day", "size", "note"], {"seed": 3, "folds": 2, "test_size": 0.2}
    result = jb.auto(X, orders["cost"], weight=orders["n"], groups=orders["shop"], **options)
    assert_same(result, answer)
    assert answer["description"] == result.description and answer["warnings"] == result.warnings
    used = set(result.fitted.schema.feature_names)
    assert {"note:rush", "day weekday=Sunday", "size is blank"} < used
    assert result.test_score < 0.2  # the noise gives 0.09, and either column alone leaves 0.8


def test_families_with_an_exposure(cli, write):
    rng = np.random.default_rng(0)
    age, years = rng.normal(size=200), rng.uniform(0.1, 9, 200)
    claims = rng.poisson(years * np.exp(age))
    policies = pl.DataFrame({"age": age, "years": years, "claims": claims})
    flags = ["--exposure", "years", "--model", "poisson,tweedie", "--grid", "l2=0"]
    answer = cli.json("sweep", write(policies), "--target", "claims", *flags, "--test-size", 0)
    models = [("poisson", {"l2": [0]}), ("tweedie", {"l2": [0]})]
    result = jb.compare(models, policies.drop("claims"), claims, exposure="years")
    assert_same(result, answer)

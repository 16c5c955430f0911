"""What a model that was fitted with an exposure or an offset says, predicts and keeps."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from sklearn import metrics

import jaxbasics as jb

ROWS = 120
RNG = np.random.default_rng(0)
X, YEARS = RNG.normal(size=(ROWS, 3)), RNG.uniform(0.1, 9, ROWS)
COUNTS = RNG.poisson(YEARS * np.exp(X @ [0.5, -0.3, 0.0]))
FRAME = pl.DataFrame(X, ["a", "b", "c"]).with_columns(years=YEARS)
PEER = sm.GLM(COUNTS, sm.add_constant(X), sm.families.Poisson(), exposure=YEARS).fit(tol=1e-12)


@pytest.fixture(scope="module")
def by_name():
    return jb.fit(jb.PoissonRegression(), FRAME, COUNTS, exposure="years")


def saved(fitted, folder):
    fitted.save(folder / "model.safetensors")
    return jb.load(folder / "model.safetensors")


def test_the_published_insurance_fit(data):
    table = pl.read_csv(data / "families/insurance.csv", schema_overrides={"District": pl.String})
    for name in ("District", "Group", "Age"):  # each one's first level is its reference
        table = table.cast({name: pl.Enum(table[name].unique(maintain_order=True))})
    fitted = jb.fit(
        jb.PoissonRegression(), table.drop("Claims"), table["Claims"], exposure="Holders"
    )

    deviance = 64 * metrics.mean_poisson_deviance(table["Claims"], fitted.predict(table))
    assert deviance == pytest.approx(51.42, abs=0.005)
    ratios = fitted.summary().by_column().select("feature", "rate_ratio", "high_95")
    found = {name: np.log([ratio, high / ratio]) for name, ratio, high in ratios.rows()}
    assert_allclose(found["Age=>35"] / [1, 1.959964], [-0.5367, 0.0700], atol=5e-5)
    assert_allclose(found["Group=>2l"] / [1, 1.959964], [0.5634, 0.0723], atol=5e-5)


def test_a_named_column_is_no_feature_and_is_read_again_to_predict(by_name, tmp_path):
    assert by_name.schema.feature_names == ["a", "b", "c"]
    for fitted in (by_name, saved(by_name, tmp_path)):
        assert_allclose(fitted.predict(FRAME), PEER.mu)
    assert_allclose(by_name.predict(FRAME, exposure=1), PEER.mu / YEARS)
    assert_allclose(by_name.predict(X, exposure=YEARS), PEER.mu)
    assert not by_name.predict(FRAME.with_columns(years=0)).any()
    with pytest.raises(ValueError, match="years"):
        by_name.predict(FRAME.drop("years"))


def test_values_must_be_given_again_even_after_saving(tmp_path):
    half = np.log(YEARS) / 2
    fitted = jb.fit(jb.PoissonRegression(), X, COUNTS, exposure=np.exp(half), offset=half)
    fitted = saved(fitted, tmp_path)
    assert_allclose(fitted.predict(X, exposure=YEARS, offset=0), PEER.mu)
    with pytest.raises(ValueError, match="fitted with an exposure"):
        fitted.predict(X)
    with pytest.raises(ValueError, match="fitted with an offset"):
        fitted.predict(X, exposure=YEARS)


def test_a_classifier_adds_its_offset_column_everywhere(tmp_path):
    frame, labels = FRAME.with_columns(pl.col("years").log()), COUNTS > 3
    offset = np.log(YEARS)
    peer = sm.GLM(labels, sm.add_constant(X), sm.families.Binomial(), offset=offset).fit(tol=1e-12)
    fitted = saved(jb.fit(jb.LogisticRegression(l2=0), frame, labels, offset="years"), tmp_path)
    assert_allclose(fitted.predict_proba(frame)[:, 1], peer.mu)
    assert_allclose(special.expit(fitted.decision_function(X, offset=offset)), peer.mu)
    assert (fitted.predict(frame) == (peer.mu >= 0.5)).all()

    values, means = fitted.effects(frame, ["a"]).columns["a"][:2]
    changed = fitted.predict_proba(frame.with_columns(a=values[0]))
    assert means[0, 0] == pytest.approx(changed[:, 1].mean())
    with pytest.raises(ValueError, match="fitted with an offset"):
        fitted.predict_proba(X)


def test_importance_scores_counts_and_effects_are_rates(by_name):
    assert by_name.importance(FRAME, COUNTS).score == pytest.approx(PEER.deviance / ROWS)
    effects = by_name.effects(FRAME, ["a"])
    values, means = effects.columns["a"][:2]
    rates = by_name.predict(FRAME.with_columns(a=values[0]), exposure=1)
    assert means[0, 0] == pytest.approx(rates.mean())
    assert effects.quantity == "prediction per years"


def test_a_file_from_the_second_release_predicts_what_it_did():
    """That release's command wrote it, with `--exposure years`, from 40 made-up policies."""
    fitted = jb.load(Path(__file__).parents[1] / "fixtures/exposure.safetensors")
    new = {"age": [25, 40, 60], "zone": ["north", "south", "north"], "years": [0.5, 2.0, 0.0]}
    counts = [0.5698173536535835, 2.9731289660283693, 0]
    assert_allclose(fitted.predict(pl.DataFrame(new)), counts, rtol=1e-12)
    with pytest.warns(jb.FitWarning, match="these predictions are rates"):
        assert_allclose(fitted.predict([[25, 1, 0]]), 1.139634707307167, rtol=1e-12)


def test_a_tweedie_file_from_the_second_release_shows_no_interval_that_is_too_narrow():
    """The expected ends are statsmodels', for the made-up policies that it was fitted on."""
    fitted = jb.load(Path(__file__).parents[1] / "fixtures/quasi-poisson.safetensors")
    table = fitted.summary().by_column()
    assert table["feature"].to_list() == ["age", "zone=s", "zone=w", "dose"]
    expected = [[1.008447, 1.016996], [np.nan] * 2, [np.nan] * 2, [0.775704, 0.900246]]
    assert_allclose(table["low_95", "high_95"], expected, rtol=5e-4)  # it has z where we have t


class OwnObjective(jb.PoissonRegression):
    def objective(self, params, x, y=None, *, weight=None):
        return 2 * super().objective(params, x, y, weight=weight)


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (jb.LinearRegression(), {"exposure": YEARS}, "needs a log link"),
        (jb.KNeighborsRegressor(), {"offset": YEARS}, "Only the linear models"),
        (OwnObjective(), {"offset": YEARS}, "a fit of its own"),
        (jb.PoissonRegression(), {"exposure": np.r_[YEARS[1:], 0]}, "row 119 is 0"),
        (jb.PoissonRegression(), {"offset": np.r_[YEARS[1:], np.nan]}, "offset has 1 NaN"),
        (jb.PoissonRegression(), {"exposure": YEARS[1:]}, "lengths differ"),
        (jb.PoissonRegression(), {"exposure": "years"}, "no named columns"),
    ],
)
def test_what_cannot_work_is_refused(model, given, message):
    with pytest.raises(ValueError, match=message):
        jb.fit(model, X, COUNTS, **given)


def test_a_model_without_an_exposure_takes_none_to_predict():
    with pytest.raises(ValueError, match="fitted without an exposure"):
        jb.fit(jb.PoissonRegression(), X, COUNTS).predict(X, exposure=YEARS)


def test_an_exposure_that_is_also_a_feature_is_pointed_out():
    with pytest.warns(jb.FitWarning, match="Write exposure='years'"):
        both = jb.fit(jb.PoissonRegression(), FRAME, COUNTS, exposure=FRAME["years"])
    assert both.coef.shape == (4,)


def test_a_population_given_as_an_offset_is_refused():
    with pytest.raises(ValueError, match="pass them as exposure="):
        jb.fit(jb.PoissonRegression(), X, COUNTS, offset=1000 * YEARS)

"""Robust and clustered errors, joint tests, measures of fit and bands, against statsmodels."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import jaxbasics as jb
from jaxbasics.engine import inference, sandwich

ROWS = 300
RNG = np.random.default_rng(0)
GROUPS = RNG.integers(40, size=ROWS)
X = RNG.normal(size=(ROWS, 2)) + RNG.normal(size=(40, 2))[GROUPS]
DESIGN = sm.add_constant(X)
SIGNAL = X @ [0.4, -0.2] + 0.5 * RNG.normal(size=40)[GROUPS]
VALUES = SIGNAL + RNG.normal(size=ROWS) * (1 + abs(X[:, 0]))
LABELS = 1.0 * (SIGNAL + RNG.logistic(size=ROWS) > 0)
COSTS = np.exp(SIGNAL) * RNG.gamma(2, 1, ROWS)
COUNTS = 1.0 * RNG.poisson(COSTS)
WEIGHT = RNG.uniform(0.2, 5, ROWS)
FRAME = pd.DataFrame({"size": X[:, 0], "kind": RNG.choice(list("abcd"), ROWS), "age": X[:, 1]})

LINEAR, LOGISTIC = jb.LinearRegression(), jb.LogisticRegression(l2=0)
POISSON, LOG = jb.PoissonRegression(), sm.families.links.Log()
FAMILIES = {
    "linear": (LINEAR, sm.families.Gaussian(), VALUES),
    "logistic": (LOGISTIC, sm.families.Binomial(), LABELS),
    "poisson": (POISSON, sm.families.Poisson(), COUNTS),
    "gamma": (jb.GammaRegression(), sm.families.Gamma(LOG), COSTS),
    "tweedie": (jb.TweedieRegression(power=1.5), sm.families.Tweedie(LOG, 1.5), COUNTS),
}
HC1 = ROWS / (ROWS - 3)  # statsmodels leaves this factor out of a GLM's sandwich


def clustered(groups=GROUPS):
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups}, "use_t": True}


@pytest.mark.filterwarnings("ignore:The counts are overdispersed")
@pytest.mark.parametrize("name", FAMILIES)
def test_each_kind_of_covariance_and_the_measures_of_fit(name):
    model, family, y = FAMILIES[name]
    peer = sm.GLM(y, DESIGN, family)
    classical, robust = peer.fit(tol=1e-13), peer.fit(tol=1e-13, cov_type="HC0")
    fitted = jb.fit(model, X, y)
    summary = fitted.summary()
    assert summary.errors == "classical" and "are classical" in str(summary)
    assert_allclose(summary.covariance, classical.cov_params(), rtol=1e-5)
    assert_allclose(summary.deviance, classical.deviance)
    assert_allclose(summary.aic, np.nan if name == "tweedie" else classical.aic)

    summary = fitted.summary(errors="robust")
    assert summary.errors == "robust" and "are robust" in str(summary)
    assert_allclose(summary.covariance, HC1 * robust.cov_params(), rtol=1e-5)
    asked_first = jb.fit(model, X, y, errors="robust").summary()
    assert_allclose(asked_first.standard_error, summary.standard_error)

    expected = peer.fit(tol=1e-13, **clustered())
    summary = jb.fit(model, X, y, groups=GROUPS).summary()
    assert summary.errors == "clustered" and "over 40 independent groups" in str(summary)
    assert_allclose(summary.covariance, expected.cov_params(), rtol=1e-5)
    assert_allclose(summary.p, 2 * stats.t.sf(abs(expected.tvalues), 39), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-4, 1e3])
def test_robust_errors_suit_survey_weights_of_any_scale(unit):
    weight = WEIGHT * (np.arange(ROWS) >= 10)
    peer = sm.WLS(VALUES[10:], DESIGN[10:], WEIGHT[10:])
    for groups, options in [(None, {"cov_type": "HC1"}), (GROUPS, clustered(GROUPS[10:]))]:
        fitted = jb.fit(LINEAR, X, VALUES, weight=unit * weight, errors="robust", groups=groups)
        expected = peer.fit(**options | {"use_t": True})
        assert_allclose(fitted.summary().interval(), expected.conf_int())


def test_proportions_of_trials_have_the_binomial_deviance_and_robust_errors():
    trials = np.ceil(4 * WEIGHT)
    shares = np.random.default_rng(0).binomial(trials.astype(int), special.expit(SIGNAL)) / trials
    peer = sm.GLM(shares, DESIGN, sm.families.Binomial(), var_weights=trials).fit(cov_type="HC0")
    summary = jb.fit(LOGISTIC, X, jb.soft_labels(shares), weight=trials, errors="robust").summary()
    assert_allclose(summary.deviance, peer.deviance)
    assert_allclose(summary.covariance, HC1 * peer.cov_params(), rtol=1e-5)


def test_classical_errors_say_how_they_read_weights_and_groups():
    summary = jb.fit(LINEAR, X, VALUES, weight=WEIGHT, groups=GROUPS, errors="classical").summary()
    assert "whatever their groups" in str(summary) and 'use errors="robust"' in str(summary)


def test_overdispersion_names_its_remedy_which_ends_the_warning():
    fitted = jb.fit(POISSON, X, COUNTS)
    with pytest.warns(jb.FitWarning, match='overdispersed.*errors="robust"'):
        fitted.summary()
    assert "overdispersed" not in str(fitted.summary(errors="robust"))


@pytest.mark.parametrize("name", ["poisson", "tweedie"])
def test_an_exposure_reaches_every_kind_of_error(name):
    model, family, y = FAMILIES[name]
    peer = sm.GLM(y, DESIGN, family, exposure=WEIGHT)
    robust = peer.fit(tol=1e-13, cov_type="HC0")
    summary = jb.fit(model, X, y, exposure=WEIGHT, errors="robust").summary()
    assert_allclose(summary.covariance, HC1 * robust.cov_params(), rtol=1e-5)
    assert_allclose(summary.deviance, robust.deviance)
    assert_allclose(summary.aic, np.nan if name == "tweedie" else robust.aic)
    summary = jb.fit(model, X, y, exposure=WEIGHT, groups=GROUPS).summary()
    assert_allclose(summary.standard_error, peer.fit(tol=1e-13, **clustered()).bse, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_groups_of_any_size_are_carried_from_block_to_block(seed, monkeypatch):
    monkeypatch.setattr(sandwich, "BLOCK_CELLS", 0)
    monkeypatch.setattr(sandwich, "FEWEST_BLOCK_ROWS", 16)
    groups = np.random.default_rng(seed).zipf(1.5, ROWS)
    expected = sm.OLS(VALUES, DESIGN).fit(**clustered(groups))
    summary = jb.fit(LINEAR, X, VALUES, groups=groups.astype(str)).summary()
    assert_allclose(summary.covariance, expected.cov_params())


def test_a_sweeps_refit_is_clustered_and_all_of_it_survives_saving(tmp_path):
    model = jb.Pipeline(jb.StandardScaler(), LINEAR)
    fitted = jb.sweep(model, {"l2": [0.0]}, FRAME, VALUES, groups=GROUPS).fitted
    fitted.save(tmp_path / "model")
    loaded = jb.load(tmp_path / "model")
    assert str(loaded.summary()) == str(fitted.summary())
    assert loaded.effects(FRAME).table().equals(fitted.effects(FRAME).table())

    peer = smf.ols("y ~ size + kind + age", FRAME.assign(y=VALUES))
    order = ["size", "kind[T.b]", "kind[T.c]", "kind[T.d]", "age"]
    for errors, expected in [(None, peer.fit(**clustered())), ("classical", peer.fit())]:
        summary = loaded.summary(errors=errors)
        assert_allclose(summary.by_column()["low_95", "high_95"], expected.conf_int().loc[order])
        test = expected.wald_test_terms(scalar=True).table.loc["kind"]
        ((column, terms, wald, p),) = summary.joint_tests().rows()
        assert (column, terms) == ("kind", 3)
        assert_allclose([wald / 3, p], [test["statistic"], test["pvalue"]])


def test_a_logistic_joint_test_is_chi_squared():
    peer = smf.logit("y ~ size + kind + age", FRAME.assign(y=LABELS)).fit(disp=False)
    expected = peer.wald_test_terms(scalar=True).table.loc["kind"]
    found = jb.fit(LOGISTIC, FRAME, LABELS).summary().joint_tests()
    assert_allclose(found.row(0)[2:], [expected["statistic"], expected["pvalue"]], rtol=1e-6)


@pytest.mark.parametrize("step", [jb.SplineFeatures(4), jb.PolynomialFeatures(2)], ids=repr)
def test_a_curves_joint_test_is_the_f_test_of_dropping_its_column(step):
    model = jb.Pipeline(step, LINEAR)
    full, reduced = (jb.fit(model, x, VALUES) for x in (X, X[:, 1:]))
    expected = sm.OLS(VALUES, sm.add_constant(full.transform(X))).fit()
    smaller = sm.OLS(VALUES, sm.add_constant(reduced.transform(X[:, 1:]))).fit()
    f, p, terms = expected.compare_f_test(smaller)
    assert_allclose(full.summary().joint_tests().row(0)[1:], [terms, f * terms, p], rtol=1e-6)


@pytest.mark.parametrize("blanks", [1, 30], ids=["rare", "the reference"])
@pytest.mark.parametrize(
    "steps", [[], [jb.PolynomialFeatures(1), jb.StandardScaler()]], ids=["plain", "scaled"]
)
def test_a_joint_test_compares_only_the_named_levels(steps, blanks):
    is_blank = np.arange(ROWS) < blanks
    frame, y = FRAME.assign(kind=FRAME["kind"].mask(is_blank)), VALUES + 20 * is_blank
    peer = smf.ols("y ~ size + kind + age", frame.fillna("z").assign(y=y)).fit()
    expected = peer.f_test("kind[T.b] = 0, kind[T.c] = 0, kind[T.d] = 0")
    summary = jb.fit(jb.Pipeline(*steps, LINEAR), frame, y).summary()
    assert_allclose(summary.joint_tests().row(0)[1:], [3, 3 * expected.fvalue, expected.pvalue])
    assert "Blank rows are left out of the joint test of 'kind'" in str(summary)


def test_a_dates_joint_test_leaves_out_its_blanks():
    days = pd.Series(pd.date_range("2024-01-01", periods=ROWS)).mask(np.arange(ROWS) == 0)
    trend = (days - days.min()).dt.days.fillna(0)
    weekday = days.dt.day_of_week.fillna(0)
    own = pd.DataFrame({"trend": trend, "day": weekday, "blank": days.isna()})
    full = smf.ols("y ~ trend + C(day) + blank", own.assign(y=VALUES)).fit()
    f, p, terms = full.compare_f_test(smf.ols("y ~ blank", own.assign(y=VALUES)).fit())
    fitted = jb.fit(jb.Pipeline(jb.DateFeatures("at"), LINEAR), days.to_frame("at"), VALUES)
    assert_allclose(fitted.summary().joint_tests().row(0)[1:], [terms, f * terms, p], rtol=1e-6)


def test_a_category_with_blanks_in_a_product_gets_no_joint_test():
    frame = FRAME.assign(kind=[None, *FRAME["kind"][1:]])
    summary = jb.fit(jb.Pipeline(jb.PolynomialFeatures(2), LINEAR), frame, VALUES).summary()
    assert summary.joint_tests()["column"].to_list() == ["size", "age"]
    assert "no joint test of 'kind'" in str(summary)


def test_levels_that_are_the_groups_get_no_joint_test():
    summary = jb.fit(LINEAR, FRAME, VALUES, groups=FRAME["kind"]).summary()
    assert np.isnan(summary.joint_tests()["p"][0])
    assert "too few groups" in str(summary) and "With so few" in str(summary)


def test_a_level_of_one_row_is_pointed_out():
    lonely = FRAME.assign(kind=["z", *FRAME["kind"][1:]])
    assert "too few rows" in str(jb.fit(LINEAR, lonely, VALUES, errors="robust").summary())
    assert "too few" not in str(jb.fit(LINEAR, FRAME, VALUES, errors="robust").summary())


def test_sparse_rows_several_targets_and_no_intercept():
    model, y = LINEAR.replace(intercept=False), np.c_[VALUES, COSTS]
    summary = jb.fit(model, sparse.csr_array(X), y, groups=GROUPS).summary()
    expected = [sm.OLS(each, X).fit(**clustered()) for each in y.T]
    assert_allclose(summary.covariance, [each.cov_params() for each in expected])
    assert_allclose(summary.aic, [each.aic for each in expected])


def test_a_wide_fit_keeps_only_the_errors_that_it_was_asked_for(monkeypatch):
    expected = sm.OLS(VALUES, DESIGN).fit(cov_type="HC1").bse
    monkeypatch.setattr(inference, "FEW_COEFFICIENTS", 2)
    with pytest.raises(ValueError, match='again with errors="robust"'):
        jb.fit(LINEAR, X, VALUES).summary(errors="robust")
    monkeypatch.setattr(inference, "MOST_KEPT_CELLS", 4)
    summary = jb.fit(LINEAR, X, VALUES, errors="robust").summary()
    assert_allclose(summary.standard_error, expected)
    with pytest.raises(ValueError, match="kept no covariance"):
        summary.joint_tests()


def test_the_level_errors_of_an_earlier_release_are_still_read():
    fitted = jb.fit(LINEAR, FRAME, VALUES)
    dummies = np.insert(pd.get_dummies(FRAME["kind"]).to_numpy(float), [0, 4], X, axis=1)
    dummies[:, 1] = 0
    reduced = jb.fit(LINEAR, dummies, VALUES)
    names = ["standard_error", "degrees_of_freedom", "blank_rows", "reference_level"]
    facts = {name: fitted.facts[name] for name in names}
    facts |= {"contrast_error": reduced.standard_error}
    old = dataclasses.replace(fitted, facts=facts)
    assert_allclose(old.summary().by_column()["p"], fitted.summary().by_column()["p"])
    assert not old.effects(FRAME).bands


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.fit(LINEAR, X, VALUES, errors="HC3"), '"classical" or "robust"'),
        (lambda: jb.fit(LINEAR, X, VALUES).summary(errors="clustered"), "give groups"),
        (lambda: jb.fit(LINEAR, X, VALUES, groups=GROUPS[1:]), "lengths differ"),
        (lambda: jb.fit(LINEAR, FRAME, VALUES, groups="kind"), "not a name"),
        (lambda: jb.fit(jb.KNeighborsRegressor(), X, VALUES, groups=GROUPS), "Leave out groups"),
        (lambda: jb.sweep(jb.MLPRegressor(), None, X, VALUES, errors="robust"), "Leave out errors"),
        (lambda: jb.fit(LINEAR.replace(l2=1), X, VALUES).summary().covariance, "penalised"),
        (lambda: jb.fit(LINEAR, X, VALUES, groups=0 * GROUPS).summary().covariance, "one group"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", ["linear", "logistic", "poisson"])
def test_bands_are_the_delta_method_on_the_scale_of_the_link(name):
    model, family, y = FAMILIES[name]
    peer = smf.glm("y ~ size + kind + age", FRAME.assign(y=y), family=family).fit(**clustered())
    model = jb.Pipeline(jb.StandardScaler(), model) if name == "logistic" else model
    effects = jb.fit(model, FRAME, y, groups=GROUPS).effects(FRAME)

    rows = peer.model.exog.copy()
    rows[:, 1:4] = [0, 1, 0]  # every row is of the kind "c"

    def centre(theta):
        return family.link(family.link.inverse(rows @ theta).mean())

    theta = peer.params.to_numpy()
    gradient = [(centre(theta + step) - centre(theta - step)) / 2e-6 for step in 1e-6 * np.eye(6)]
    reach = special.stdtrit(39, 0.975) * np.sqrt(gradient @ peer.cov_params() @ gradient)
    expected = family.link.inverse(centre(theta) + np.array([-reach, reach]))
    found = effects.table().filter(level="c")["low_95", "high_95"].row(0)
    assert_allclose(found, expected, rtol=1e-5)


def test_bands_are_drawn_only_where_errors_exist():
    effects = jb.fit(LINEAR, FRAME, VALUES).effects(FRAME)
    (strip,) = effects.plot("size").axes[0].collections
    heights = strip.get_paths()[0].vertices[:, 1]
    assert_allclose(np.ptp(heights), np.ptp(effects.bands["size"]))
    (bars,) = effects.plot("kind").axes[0].collections
    assert_allclose(np.array(bars.get_segments())[..., 1].T, effects.bands["kind"][..., 0])

    penalised = jb.fit(LINEAR.replace(l2=1), FRAME, VALUES).effects(FRAME)
    assert "low_95" not in penalised.table().columns
    assert not penalised.plot("size").axes[0].collections


def test_a_band_with_an_exposure_is_for_the_rate():
    peer = sm.GLM(COUNTS, DESIGN[:, :2], sm.families.Poisson(), exposure=WEIGHT).fit(**clustered())
    effects = jb.fit(POISSON, X[:, :1], COUNTS, exposure=WEIGHT, groups=GROUPS).effects(X[:, :1])
    rows = sm.add_constant(np.array(effects.columns["x0"].values))
    reach = special.stdtrit(39, 0.975) * np.sqrt(np.vecdot(rows @ peer.cov_params(), rows))
    expected = np.exp(rows @ peer.params + np.array([-reach, reach]))
    assert_allclose(effects.bands["x0"][..., 0], expected, rtol=1e-5)

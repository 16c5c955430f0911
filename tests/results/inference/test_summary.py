import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import jaxbasics as jb
from jaxbasics.data.tables.wording import IN_PYTHON
from jaxbasics.report.errors import errors_of

LINEAR, LOGISTIC = jb.LinearRegression(), jb.LogisticRegression(l2=0)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 3))
Y = X @ [1.0, 0, -0.5] + RNG.standard_normal(60)


@pytest.mark.parametrize("name", ["Filip", "Longley", "NoInt1", "Wampler4", "Wampler5"])
def test_nists_certified_errors(data, name):
    lines = (data / f"nist/{name}.dat").read_text().splitlines()
    rows = [line.split() for line in lines[:60]]
    certified = np.array([r[1:] for r in rows if len(r) == 3 and r[0].startswith("B")], float)
    y, x = np.hsplit(np.loadtxt(lines[60:]), [1])
    if x.shape[1] == 1:
        x = x ** np.arange(1, max(len(certified), 2))
    summary = jb.fit(LINEAR.replace(intercept=len(certified) > 1), x, y).summary()
    np.testing.assert_allclose(summary.standard_error, certified[:, 1], rtol=1e-6)
    np.testing.assert_allclose(summary.coefficient, certified[:, 0], rtol=10**-4.5)


def test_the_heart_disease_table(data, tmp_path):
    frame = pl.read_csv(data / "books/SAheart.csv").with_columns(pl.col("famhist") == "Present")
    names = ["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]
    x = frame.select(pl.col(names).cast(str).str.strip_chars().replace({"true": "1", "false": "0"}))
    jb.fit(LOGISTIC, x.cast(float), frame["chd"]).save(tmp_path / "heart")
    summary = jb.load(tmp_path / "heart").summary()
    assert summary.names == ["(intercept)", *names]
    published = [0.964, 0.006, 0.026, 0.057, 0.225, 0.029, 0.004, 0.010]
    assert summary.standard_error == pytest.approx(published, abs=5e-4)
    assert summary.p == pytest.approx(2 * stats.norm.sf(np.abs(summary.z)))
    assert "famhist" in str(summary) and summary.reason is None


def test_tests_and_intervals_match_scipy():
    summary = jb.fit(LINEAR, X[:, :1], Y).summary()
    line = stats.linregress(X[:, 0], Y)
    assert summary.standard_error == pytest.approx([line.intercept_stderr, line.stderr])
    assert summary.p[1] == pytest.approx(line.pvalue, rel=1e-6, abs=0)
    expected = stats.t.interval(0.9, 58, line.slope, line.stderr)
    assert summary.interval(0.9)[1] == pytest.approx(expected)
    assert summary.table()["z"][1] == pytest.approx(line.slope / line.stderr)


@pytest.mark.parametrize(("model", "y"), [(LINEAR, Y), (LOGISTIC, Y > 0)])
def test_weights_are_frequencies(model, y):
    counts = np.tile([2, 0, 1], 20)
    weighted = jb.fit(model, X, y, weight=counts).summary()
    repeated = jb.fit(model, X.repeat(counts, 0), y.repeat(counts)).summary()
    assert weighted.standard_error == pytest.approx(repeated.standard_error)
    assert weighted.p == pytest.approx(repeated.p)


def test_several_targets_are_separate_regressions():
    both = jb.fit(LINEAR, X, np.c_[Y, Y**2]).summary()
    assert both.standard_error[4:] == pytest.approx(
        jb.fit(LINEAR, X, Y**2).summary().standard_error
    )
    assert both.names[5] == "target 1: x0"


def test_dependent_columns_are_named_and_the_rest_keep_their_errors():
    frame = pl.DataFrame({"<b>": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})
    summary = jb.fit(LINEAR, frame, Y).summary()
    assert "(intercept), kind=a, kind=b" in summary.reason
    dropped = jb.fit(LINEAR, np.c_[X[:, 0], X[:, 1] > 0, np.ones(60)], Y).summary()
    design = np.c_[np.ones(60), X[:, 0], X[:, 1] > 0]
    noise = np.linalg.lstsq(design, Y)[1][0] / 57
    expected = np.sqrt(noise * np.linalg.inv(design.T @ design)[1, 1])
    assert [summary.standard_error[1], dropped.standard_error[1]] == pytest.approx([expected] * 2)
    assert "&lt;b&gt;" in summary._repr_html_()


RARE = np.c_[X[:, :2], (Y > 0) & (X[:, 2] > 0)]  # its last column is 1 only in class 1
REFUSALS = {
    "penalised": (LINEAR.replace(l2=1), X, Y, None),
    "separable": (LOGISTIC, X, X[:, 0] > 0, None),
    "in all rows or some": (LOGISTIC, RARE, Y > 0, None),
    "gradient descent": (LINEAR.replace(solver=jb.GradientDescent()), X, Y, None),
    "no more rows": (LINEAR, X, Y, np.arange(60) < 4),
}


@pytest.mark.filterwarnings("ignore::jaxbasics.FitWarning")
@pytest.mark.parametrize("reason", REFUSALS)
def test_it_says_why_it_gives_none(reason):
    model, x, y, weight = REFUSALS[reason]
    summary = jb.fit(model, x, y, weight=weight).summary()
    assert reason in summary.reason and summary.reason in str(summary)
    assert np.isnan(summary.p).all() and summary.table().columns == ["feature", "coefficient"]


def test_it_declines_an_unfinished_fit_and_a_loss_that_is_no_likelihood():
    fitted = jb.fit(LOGISTIC, X, Y > 0)
    stopped = dataclasses.replace(fitted, info=jb.Info(jb.Status.STEP_LIMIT))
    assert "not converged" in stopped.summary().reason
    focal = dataclasses.replace(fitted, model=LOGISTIC.replace(loss="focal"))
    assert "not a likelihood" in focal.summary().reason


def test_class_weights_give_no_standard_errors():
    summary = jb.fit(LOGISTIC, X, Y > 1, class_weight="balanced").summary()
    assert np.isnan(summary.standard_error).all()
    assert "class weights" in summary.reason


KIND = np.resize(["a", "b", "c"], 60)
FRAME = pl.DataFrame({"size": 10 * X[:, 0], "kind": KIND})


@pytest.mark.parametrize("scaled", [False, True])
def test_odds_ratios_against_the_first_level_match_statsmodels(scaled):
    from statsmodels.discrete.discrete_model import Logit

    model = jb.Pipeline(jb.StandardScaler(), LOGISTIC) if scaled else LOGISTIC
    summary = jb.fit(model, FRAME, Y > 0).summary()
    design = np.c_[np.ones(60), FRAME["size"], KIND == "b", KIND == "c"]
    expected = Logit(Y > 0, design).fit(disp=False)
    table = summary.by_column()
    assert table[:, :2].rows() == [("size", None), ("kind=b", "a"), ("kind=c", "a")]
    found = table["odds_ratio", "low_95", "high_95"].to_numpy()
    np.testing.assert_allclose(found, np.exp(np.c_[expected.params, expected.conf_int()])[1:], 1e-5)
    np.testing.assert_allclose(table["p"], expected.pvalues[1:], 1e-5)
    assert "odds_ratio" in str(summary) and "reference" in summary._repr_html_()


@pytest.mark.parametrize("columns", [[0], None])
def test_a_spline_leaves_the_other_columns_their_odds_ratios(columns):
    from statsmodels.discrete.discrete_model import Logit

    model = jb.Pipeline(jb.StandardScaler(), jb.SplineFeatures(3, 1, columns=columns), LOGISTIC)
    summary = jb.fit(model, FRAME, Y > 0).summary()
    hinge = np.abs(X[:, 0] - np.quantile(X[:, 0], 0.5, method="inverted_cdf"))
    design = np.c_[np.ones(60), X[:, 0], hinge, KIND == "b", KIND == "c"]
    expected = Logit(Y > 0, design).fit(disp=False)
    table = summary.by_column()
    assert table["feature"].to_list() == ["kind=b", "kind=c"]
    found = table["odds_ratio", "low_95", "high_95"].to_numpy()
    np.testing.assert_allclose(found, np.exp(np.c_[expected.params, expected.conf_int()])[3:], 1e-5)
    assert "no single slope for 'size'" in str(summary)


def test_a_product_leaves_the_other_columns_their_slopes():
    model = jb.Pipeline(jb.Interactions(columns=[0, 2]), jb.StandardScaler(), LINEAR)
    fitted = jb.fit(model, X, Y)
    table = fitted.summary().by_column()
    assert table["feature"].to_list() == ["x1"]
    rise = fitted.predict(X + np.array([0, 1, 0])) - fitted.predict(X)
    np.testing.assert_allclose(rise, table["difference"][0])


def test_a_subclass_is_told_that_its_objective_is_the_cause():
    class Shrunk(jb.LinearRegression):
        def objective(self, params, x, y=None, *, weight=None):
            return super().objective(params, x, y, weight=weight) + (params.coef**2).sum()

    fitted = dataclasses.replace(jb.fit(LINEAR, X, Y), model=Shrunk(), facts={})
    assert "subclass" in fitted.summary().reason


def test_it_says_what_became_of_blank_cells():
    gap = pl.int_range(60) % 20 == 0
    summary = jb.fit(LINEAR, FRAME.select(pl.when(~gap).then(pl.all())), Y).summary()
    assert "Missing values of size (3 rows) were imputed" in str(summary)
    assert "reference level of kind (3 rows) is the blank cell" in str(summary)
    assert summary.by_column()["reference"].to_list() == [None, *["(blank)"] * 3]
    assert "imputed" not in str(jb.fit(jb.Pipeline(jb.Imputer(), LINEAR), FRAME, Y).summary())


def test_the_first_declared_level_is_the_reference():
    rng, levels = np.random.default_rng(0), ["placebo", "low", "high"]
    table = pd.DataFrame({"dose": pd.Categorical(rng.choice(levels, 200), levels)})
    y = 1.5 * table.dose.cat.codes + rng.normal(size=200)
    expected = smf.ols("y ~ dose", table.assign(y=y)).fit()
    found = jb.fit(jb.LinearRegression(), table, y).summary().by_column().sort("difference")
    assert set(found["reference"]) == {"placebo"}
    assert_allclose(found["difference"], expected.params[1:])
    assert_allclose(found["low_95"], expected.conf_int()[0][1:])


@pytest.mark.filterwarnings("ignore:.*no proper optimum")
@pytest.mark.parametrize("blank_labels", [[1], [0, 1, 1]], ids=["separated", "mixed"])
def test_a_rare_blank_is_not_the_reference(blank_labels):
    rng, blanks = np.random.default_rng(0), len(blank_labels)
    table = pd.DataFrame({"sex": rng.choice(["f", "m"], 300), "age": rng.normal(size=300)})
    y = np.array(table.age + (table.sex == "m") + rng.logistic(size=300) > 0, int)
    table.loc[: blanks - 1, "sex"], y[:blanks] = None, blank_labels
    rows = table.fillna("none").assign(y=y)[1 if blanks == 1 else 0 :]
    expected = smf.logit("y ~ sex + age", rows).fit(disp=False).conf_int()[0]

    summary = jb.fit(jb.LogisticRegression(l2=0), table, y).summary()
    found = summary.by_column()
    assert found["feature"].to_list() == ["sex=m", "age"]
    assert found["reference"].to_list() == ["f", None]
    assert_allclose(found["low_95"], np.exp(expected[["sex[T.m]", "age"]]), rtol=1e-5)
    assert "get a mean of their own" in repr(summary)


@pytest.mark.filterwarnings("ignore:Pairs makes many features")
@pytest.mark.parametrize("l2", [0, 1])
def test_a_model_with_pairs_points_to_effects_and_explain(l2):
    fitted = jb.fit(jb.Pipeline(jb.Pairs(0, knots=3, width=4), LINEAR.replace(l2=l2)), X, Y)
    summary = fitted.summary()
    assert summary.names == [] and str(summary) == summary.reason
    assert "effects(X)" in summary.reason and "explain(X)" in summary._repr_html_()
    for method in (summary.table, summary.by_column, summary.joint_tests):
        with pytest.raises(ValueError, match="effects"):
            method()
    assert errors_of(fitted, IN_PYTHON) is None

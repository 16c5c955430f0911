"""`Pairs` finds what was planted, and a fitted model can be read."""

import jax
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxbasics as jb
from jaxbasics.additive import evidence, pairs
from jaxbasics.additive.modes import Factor, Layout, learn_basis, modes_at
from jaxbasics.numerics.arrays import Rows

ROWS = 600
STEP = jb.Pairs(4, knots=12, width=80)
RIDGE = jb.Pipeline(STEP, jb.LinearRegression(l2=1))


def shop(seed):
    """`load` follows `hour`, so a product of the two is partly a curve in each."""
    rng = np.random.default_rng(seed)
    hour = rng.uniform(0, 24, ROWS)
    plan = rng.choice(["basic", "plus", "pro"], ROWS)
    plan[:2] = "odd"
    return pl.DataFrame(
        {
            "hour": hour,
            "load": hour / 12 + rng.normal(size=ROWS),
            "noise": np.where(rng.random(ROWS) < 0.2, np.nan, rng.normal(size=ROWS)),
            "plan": plan,
        }
    )


def truth(X):
    hour, load, noise, plan = (column.to_numpy() for column in X)
    return np.sin(hour / 3) * (1 + 2 * (plan == "pro")) + load * hour / 12 + 2 * np.isnan(noise)


X, NEW = shop(0), shop(1)
Y = truth(X) + np.random.default_rng(2).normal(0, 0.3, ROWS)


@pytest.fixture(scope="module")
def fitted():
    return jb.fit(RIDGE, X, Y)


def test_it_finds_the_planted_pairs_and_predicts_new_rows(fitted):
    effects = fitted.effects(X)
    assert set(list(effects.pairs)[:2]) == {("hour", "load"), ("hour", "plan")}
    assert list(effects.sizes.values()) == sorted(effects.sizes.values(), reverse=True)
    assert np.std(fitted.predict(NEW) - truth(NEW)) < 0.15 * np.std(truth(NEW))


def test_a_blank_has_an_effect_of_its_own(fitted):
    known, blank = fitted.effects(X).columns["noise is blank"].mean[:, 0]
    assert blank - known == pytest.approx(2, abs=0.1)


def test_a_mistyped_cell_counts_as_the_largest_value(fitted):
    with pytest.warns(jb.FitWarning):
        mistyped = fitted.predict(NEW.with_columns(load=1e9))
    assert_allclose(mistyped, fitted.predict(NEW.with_columns(load=X["load"].max())))


def test_a_rare_level_stays_near_its_columns_mean():
    y = Y - truth(X) + 0.2 * (X["plan"] == "pro").to_numpy()
    y[:2] = 0.6  # two standard deviations of the noise, which no penalty would take at its word
    values, mean = jb.fit(RIDGE, X, y).effects(X).columns["plan"]
    assert mean[values.index("odd"), 0] - y.mean() < (0.6 - y.mean()) / 2


def test_contributions_add_up_and_a_pair_holds_no_curve(fitted):
    assert_allclose(fitted.explain(NEW).sum_horizontal(), fitted.predict(NEW), atol=1e-10)
    parts = fitted.explain(X)
    surface = parts["hour × load"].to_numpy()
    for column in ("hour", "load"):
        cubic = np.polyval(np.polyfit(X[column], surface, 3), X[column])
        assert np.std(cubic) < 0.05 * np.std(surface)
    by_plan = parts.group_by(X["plan"].alias("level")).agg(pl.col("hour × plan").mean())
    assert by_plan["hour × plan"].abs().max() < 0.01


def test_a_surface_is_what_explain_gives(fitted):
    hours, plans, added, rows = fitted.effects(X).pairs["hour", "plan"]
    points = X.head(len(plans)).with_columns(hour=hours[5], plan=pl.Series(plans))
    assert_allclose(added[5, :, 0], fitted.explain(points)["hour × plan"], atol=1e-10)
    assert rows.sum() == ROWS


def test_it_is_drawn_saved_and_listed(fitted, tmp_path):
    effects = fitted.effects(X)
    assert len(effects.plot(("load", "hour")).axes) == 2  # a heat map and its colour bar
    assert effects.plot("hour × plan").axes[0].get_legend().get_title().get_text() == "plan"
    assert len(effects.plot().axes) > len(effects.sizes)
    fitted.save(tmp_path / "model")
    assert jb.load(tmp_path / "model").explain(NEW).equals(fitted.explain(NEW))
    assert {"hour", "hour wave 1", "plan=pro"} < set(fitted.coefficients()["feature"])


def test_units_do_not_change_the_model(fitted):
    moved = X.with_columns(pl.col("hour") * 1e6 + 1e9)
    other = jb.fit(RIDGE, moved, 1e-6 * Y + 5, weight=np.full(ROWS, 1000))
    assert_allclose(1e6 * (other.predict(moved) - 5), fitted.predict(X), atol=1e-5)


def test_named_pairs_under_a_log_link_with_an_exposure():
    rng = np.random.default_rng(3)
    years = np.exp(X["load"].to_numpy()) * 5  # ignored, it would pass for an effect of load
    rate = np.exp(np.sin(X["hour"].to_numpy() / 3) * (X["plan"] == "pro").to_numpy())
    model = jb.Pipeline(STEP.replace(pairs=[("plan", "hour")]), jb.PoissonRegression(l2=1))
    fitted = jb.fit(model, X, rng.poisson(years * rate), exposure=years)
    parts = fitted.explain(X, exposure=years)
    assert parts.columns == ["(intercept)", "(offset)", *X.columns, "hour × plan"]
    assert parts["load"].std() < 0.02
    assert_allclose(np.exp(parts.sum_horizontal()), fitted.predict(X, exposure=years))
    assert np.std(np.log(fitted.predict(X, exposure=1) / rate)) < 0.1


def test_classes_that_no_column_tells_apart_alone():
    x = np.random.default_rng(4).uniform(-1, 1, (ROWS, 3))
    y = np.digitize(x[:, 0] * x[:, 2], [-0.1, 0.1])
    fitted = jb.fit(jb.Pipeline(STEP, jb.LogisticRegression()), x, y)
    assert np.mean(fitted.predict(-x) == y) > 0.9
    parts = fitted.explain(x[:5])
    assert parts["(class)"].to_list() == [0, 1, 2] * 5
    logits = parts.drop("(row)", "(class)").sum_horizontal().to_numpy().reshape(5, 3)
    assert_allclose(special.softmax(logits, axis=1), fitted.predict_proba(x[:5]), atol=1e-10)


def test_a_date_keeps_its_trend_and_pairs_by_its_parts():
    day = np.arange(ROWS + 200)
    days = pl.DataFrame(
        {"day": np.datetime64("2021-01-04") + day.astype("m8[D]"), "heat": np.cos(day**2)}
    )
    y = day / 10 + 8 * (day % 7 == 6) * days["heat"].to_numpy() + np.sin(day**3)
    fitted = jb.fit(jb.Pipeline(jb.DateFeatures("day"), RIDGE), days[:ROWS], y[:ROWS])
    assert abs(np.mean(fitted.predict(days[ROWS:]) - y[ROWS:])) < 1  # a level curve misses by 10
    effects = fitted.effects(days[:ROWS], "day")
    assert set(effects.columns) == {"day", "day season", "day weekday"}
    assert "Sunday" in effects.pairs["day weekday", "heat"].first_values


def test_waves_make_a_random_walk(x64):
    """The steps between the knots are independent, and equally large, whatever the gaps."""
    x = np.array([[0.0], [1], [1], [5], [6], [100]])
    layout, ones = Layout((Factor("number", 0, 1),), waves=7), np.ones(len(x))
    basis, _ = jax.jit(learn_basis, static_argnums=0)(layout, x, ones > 0, x, ones)
    waves = jax.jit(modes_at, static_argnums=0)(layout, basis, np.unique(x)[:, None])[3:]
    steps = np.diff(waves)
    assert_allclose(steps.T @ steps, np.eye(4) * np.pi**2 / 20, atol=1e-12)


def test_the_variance_reaches_the_peak_of_the_evidence(x64):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(8, 60))
    x -= x.mean(1, keepdims=True)
    y = rng.normal(0, 0.5, 8) @ x + rng.normal(size=60)

    def minus_log_evidence(variance):
        return -stats.multivariate_normal(cov=variance * x.T @ x + np.eye(60)).logpdf(y)

    peak = optimize.minimize_scalar(minus_log_evidence, bounds=(0.01, 10)).x
    targets = evidence.Targets(jb.LinearRegression()._loss, y[None], 0 * y[None], np.ones(60))
    at_zero = evidence.Parabola(0 * y[None], -y[None], np.ones((1, 60)), np.float64(1))
    term = np.zeros(8, int)
    update = jax.jit(lambda v: evidence.refit(targets, at_zero, x, term, v, term[:1])[1])
    variance = np.array([5.0])
    for _ in range(5):
        variance = update(variance)
    assert variance[0] == pytest.approx(peak, rel=1e-3)


@pytest.mark.parametrize("counted", [30, 240])
def test_a_sample_takes_each_row_with_weight_at_most_once(counted):
    number = np.arange(480.0)
    weight = 1.0 * (number % 2 * (number < 2 * counted))
    sample = jax.jit(pairs._sample, static_argnums=1)(Rows(number, number, weight), 60)
    taken = np.asarray(sample.y)[sample.weight > 0].astype(int)
    assert len(set(taken)) == len(taken) == min(counted, 60) and weight[taken].all()
    assert set(taken % 8) == {1, 3, 5, 7}  # even steps would see only one of these


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (lambda: [jb.Pairs(("hour", "load"))], "list of pairs"),
        (lambda: [jb.Pairs([("hours", "load")])], "Did you mean 'hour'"),
        (lambda: [jb.Pairs([("plan", "plan")])], "'plan', 'plan'.*two different columns"),
        (lambda: [jb.Pairs([("hour", 0)])], "two different columns"),
        (lambda: [jb.PCA(2), jb.Pairs([("hour", "load")])], "only an Imputer or a scaler"),
    ],
)
def test_a_mistake_gets_its_remedy(steps, words):
    with pytest.raises(ValueError, match=words):
        jb.fit(jb.Pipeline(*steps(), jb.LinearRegression(l2=1)), X, Y)


def test_apply_takes_zero_rows():
    x = np.ones((20, 3), np.float32)
    shapes, _ = jax.eval_shape(STEP.solve, x, x[:, 0])
    params = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)
    assert STEP.apply(params, x[:0]).shape == (0, len(params.scale))


def test_a_factor_beyond_the_last_feature_is_refused_in_any_order():
    step = STEP.replace(factors=[("number", 7, 8), ("number", 0, 1)])
    with pytest.raises(ValueError, match="for 8 features, but x has 3"):
        step.solve(np.ones((20, 3)), np.ones(20))


def test_what_would_undo_its_penalties_is_pointed_out():
    with pytest.raises(jb.FitWarning, match="Set l2=1"):
        jb.fit(RIDGE.replace(l2=0), X, Y)
    with pytest.raises(jb.FitWarning, match="directly before the model"):
        jb.fit(jb.Pipeline(STEP, jb.StandardScaler(), jb.LinearRegression(l2=1)), X, Y)
    with pytest.raises(ValueError, match="Pairs reads y"):
        jb.sweep(RIDGE, None, X, Y, folds="loo")


def test_explain_splits_any_linear_model_by_column():
    frame = X.drop("noise")
    steps = jb.Interactions(2, columns=["hour", "load"]), jb.SplineFeatures(columns=["hour"])
    fitted = jb.fit(jb.Pipeline(*steps, jb.LinearRegression(l2=1)), frame, Y)
    parts = fitted.explain(frame)
    assert parts.columns == ["(intercept)", "hour", "load", "plan", "hour × load"]
    assert_allclose(parts.sum_horizontal(), fitted.predict(frame))
    slope = fitted.coefficients().filter(feature="load")["coefficient"].item()
    assert_allclose(parts["load"], slope * frame["load"])

"""The plots of curves and pairs show all of a term, in the reader's own units."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import jaxbasics as jb
from jaxbasics import plots
from jaxbasics.plots import canvas
from jaxbasics.plots.surfaces import surface
from jaxbasics.plots.ticks import Side, factor_ticks, mark

ROWS = 400
RNG = np.random.default_rng(0)
X = pl.DataFrame(
    {
        "day": np.datetime64("2023-01-01") + np.arange(ROWS).astype("m8[D]"),
        "heat": np.where(np.arange(ROWS) % 5, RNG.normal(size=ROWS), np.nan),
        "plan": RNG.choice(["basic", "pro"], ROWS),
        "shop": [f"shop {row % 33}" for row in range(ROWS)],
    }
)
Y = X["heat"].is_nan().to_numpy() * np.where(X["plan"] == "pro", 3, -3) + RNG.normal(0, 0.1, ROWS)


def texts(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


@pytest.fixture(scope="module")
def fitted():
    step = jb.Pairs(pairs=[("heat", "plan"), ("heat", "shop")], knots=4, width=32)
    return jb.fit(jb.Pipeline(jb.DateFeatures("day"), step, jb.LinearRegression(l2=1)), X, Y)


def test_a_pair_shows_what_it_does_to_blanks(fitted):
    effects = fitted.effects(X)
    heats, plans, added, rows = effects.pairs["heat", "plan"]
    assert heats[-1] == "(blank)" and rows[-1].sum() == ROWS / 5 and rows.sum() == ROWS
    parts = fitted.explain(X)["heat × plan"]
    wanted = [parts.filter(X["heat"].is_nan() & (X["plan"] == plan))[0] for plan in plans]
    assert_allclose(added[-1, :, 0], wanted, atol=1e-10)

    (ax,) = effects.plot(("heat", "plan")).axes
    assert texts(ax.xaxis)[-1] == "(blank)"
    basic, pro = (line.get_ydata() for line in ax.lines[1:])
    assert (pro[-1] - basic[-1]) - (pro[10] - basic[10]) == pytest.approx(6, abs=0.2)
    assert "heat is blank" in [ax.get_xlabel() for ax in effects.plot().axes]


def test_dates_seasons_and_hidden_levels_are_named(fitted):
    effects = fitted.effects(X)
    assert texts(effects.plot("day").axes[0].xaxis) == ["2023", "2024"]
    (spring,) = fitted.effects(X[59:80]).plot("day").axes
    assert texts(spring.xaxis) == ["2023-03-01", "2023-03-12"]
    assert spring.get_xticks()[0] == pytest.approx(spring.lines[0].get_xdata()[0], abs=1e-9)
    assert texts(effects.plot("day season").axes[0].xaxis) == ["Jan", "Apr", "Jul", "Oct"]
    assert effects.plot("shop").axes[0].get_xlabel() == "shop (25 commonest of 33)"


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        ([0.0, 1, 2], "0 1 2"),
        ([0.4, 71], "0 20 40 60"),
        ([4e4, 7.3e5], "200k 400k 600k"),
        ([-0.3, 0.3], "−0.2 0 0.2"),
        ([1e6 + 1, 1e6 + 2], "1000001 1000002"),
        ([3.5], "3.5"),
    ],
)
def test_numbers_are_round_and_written_out(values, wanted):
    (ax,) = plots.effect(values, np.zeros(len(values))).axes
    assert texts(ax.xaxis) == wanted.split()


def test_a_stretch_of_hours_is_marked_by_the_clock():
    hours = Side("when", [1970 + hour / (365.2425 * 24) for hour in (8, 12)], "date")
    ax = canvas.axes(None)
    mark(ax.xaxis, hours)
    assert texts(ax.xaxis) == ["1970-01-01\n08:00", "1970-01-01\n11:00"]
    assert hours.labels == ["1970-01-01 08:00", "1970-01-01 12:00"]


def test_three_classes_add_to_scores_and_not_to_log_odds():
    heat = RNG.normal(size=(30, 1))
    fitted = jb.fit(jb.LogisticRegression(l2=1), heat, np.arange(30) % 3)
    assert fitted.effects(heat).unit == "class score"


@pytest.mark.parametrize("reach", [0.03, 0.5, 3])
def test_factors_are_round_and_lie_at_their_logarithms(reach):
    places, labels = factor_ticks(-reach, reach)
    assert "×1" in labels and len(labels) > 2
    assert_allclose(np.exp(places), [float(label[1:]) for label in labels])


def test_a_curve_of_few_values_ends_with_its_rows():
    rows = np.array([[1, 1], [1, 1], [1, 0]])
    sides = Side("children", [0.0, 1, 2]), Side("class", ["first", "third"])
    (ax,) = surface(*sides, np.ones((3, 2)), rows, label="", is_logarithm=False).axes
    assert_allclose(ax.lines[-1].get_ydata(), [1, 1, np.nan])

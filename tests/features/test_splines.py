import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

import jaxbasics as jb

pytestmark = pytest.mark.usefixtures("x64")
RNG = np.random.default_rng(0)
ROWS = 201
ONES = np.ones(ROWS)


@jax.jit
def features(step, x, weight, queries):
    params, _ = step.solve(x[:, None], weight=weight)
    return params.knots[0], step.apply(params, queries[:, None])


def expand(x, queries=None, weight=ONES, step=jb.SplineFeatures()):  # noqa: B008
    return map(np.asarray, features(step, x, weight, x if queries is None else queries))


def scipy_basis(knots, degree=3):
    padded = np.pad(knots, degree, mode="edge")
    return BSpline(padded, np.eye(len(knots) + degree - 1), degree)


@pytest.mark.parametrize("degree", [1, 3])
def test_it_spans_scipys_b_splines_continued_by_their_tangents(degree):
    x, weight = RNG.gamma(4, size=ROWS), RNG.integers(1, 4, ROWS) * 1.0
    queries = np.linspace(-10, 30, ROWS)
    knots, found = expand(x, queries, weight, jb.SplineFeatures(5, degree))
    levels = np.linspace(0, 1, 5)
    assert_array_equal(knots, np.quantile(x, levels, weights=weight, method="inverted_cdf"))
    basis, inside = scipy_basis(knots, degree), np.clip(queries, *knots[[0, -1]])
    expected = basis(inside) + basis(inside, 1) * (queries - inside)[:, None]
    design = np.c_[ONES, found]
    assert design.shape == expected.shape
    assert_allclose(design @ np.linalg.lstsq(design, expected)[0], expected, atol=1e-9)


def test_constant_extrapolation_holds_the_outer_values():
    x, queries = RNG.uniform(0, 1, ROWS), np.linspace(-9, 9, ROWS)
    level = jb.SplineFeatures(extrapolation="constant")
    (_, found), (_, held) = expand(x, queries, step=level), expand(x, queries.clip(min(x), max(x)))
    assert_allclose(found, held, atol=1e-12)
    assert_array_equal([*expand(x.round(), queries, step=level)][1][:, 0], queries)


def test_on_even_knots_a_basis_coefficient_is_a_second_difference():
    x = np.linspace(0, 8, ROWS)
    knots, found = expand(x, step=jb.SplineFeatures(5, 1))
    coef = np.linalg.lstsq(scipy_basis(knots, 1)(x), found)[0]
    assert_allclose(np.diff(coef, 2, axis=0), -np.eye(4)[1:], atol=1e-10)


def test_a_column_with_few_values_is_passed_through():
    for x in (np.resize([0.0, 1, 7], ROWS), ONES):
        assert_array_equal([*expand(x, x + 0.5)][1], np.c_[x + 0.5, np.zeros((ROWS, 5))])


@pytest.mark.parametrize("seed", range(5))
def test_ties_outliers_and_units_leave_the_features_sound(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=ROWS).round(2) * (rng.random(ROWS) < rng.choice([0.4, 1]))
    x[:1] = rng.choice([-1e9, 1e9])
    knots, found = expand(x)
    assert (np.diff(knots) > 0).all() and np.abs(knots).max() < 100
    assert np.abs(found[1:, 1:]).max() < 10 and np.linalg.matrix_rank(found[1:]) == 6
    assert_allclose([*expand(1e-6 * x + 1)][1], found, rtol=1e-5, atol=1e-5)


def test_l2_moves_from_the_curve_to_the_least_squares_line():
    x = RNG.uniform(0, 3, (ROWS, 1))
    y = np.sin(2 * x[:, 0]) + x[:, 0] ** 2
    model = jb.Pipeline(jb.SplineFeatures(), jb.LinearRegression())
    loose, stiff = (jb.fit(model.replace(l2=l2), x, y) for l2 in (1e-6, 1e3))
    assert_allclose(loose.predict(x), y, atol=0.05)
    line = np.polyval(np.polyfit(x[:, 0], y, 1), x[:, 0])
    assert np.std(stiff.predict(x) - line) < 0.06 * np.std(line)

    table = loose.coefficients()
    assert table["feature"].to_list()[:3] == ["(intercept)", "x0", "x0 bend 1"]
    design = np.c_[ONES, x, loose.transform(x)[:, 1:]]
    assert_allclose(design @ table["coefficient"].to_numpy(), loose.predict(x))


def test_tune_smooths_a_straight_column_more_than_a_wavy_one():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (ROWS, 2))
    y = np.sin(3 * x[:, 0]) + x[:, 1] + 0.2 * rng.normal(size=ROWS)
    model = jb.Pipeline(jb.SplineFeatures(8), jb.LinearRegression())
    tuned = jb.tune(model, "l2", x, y, share=["wavy", "straight"], steps=8)
    l2 = dict(zip(tuned.labels, tuned.path[-1], strict=True))
    assert l2["straight"] > 10 * l2["wavy"]


def test_columns_must_be_positions():
    with pytest.raises(ValueError, match="positions from 0 to 1"):
        jb.SplineFeatures(columns=["age"]).solve(np.ones((9, 2)))


def test_interactions_find_columns_that_matter_only_together():
    x = RNG.uniform(-1, 1, (ROWS, 4))
    x[:, 3] = x[:, 1] + 0.3 * x[:, 3]
    z = (x - x.mean(0)) / x.std(0)
    y = 5 * (x[:, 1] - x[:, 3]) + x[:, 0] + 0.2 * z[:, 1] * z[:, 3]
    fitted = jb.fit(jb.Pipeline(jb.Interactions(2), jb.LinearRegression()), x, y)
    assert_allclose(fitted.predict(x), y)
    assert fitted.coefficients().row(-1) == ("x1 × x3 (standardised)", pytest.approx(0.2))
    with pytest.raises(ValueError, match="by y"):
        jb.Interactions().solve(x)

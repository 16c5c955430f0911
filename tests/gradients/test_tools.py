import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import jaxbasics as jb
from jaxbasics import gradients, reference

RNG = np.random.default_rng(0)
X, X_TEST = RNG.standard_normal((120, 3)), RNG.standard_normal((300, 3))
Y, Y_TEST = ((x @ [4, -3, 0] + RNG.logistic(size=len(x)) > 0) * 1.0 for x in (X, X_TEST))
DESIGN = np.c_[np.ones(120), X]
THETA = np.array([0.3, -0.5, 0.2, 0.1])


def row_losses(theta, x, y):
    return jb.losses.binary_cross_entropy(theta[0] + x @ theta[1:], y)


def squared(theta, x, y):
    return jnp.mean((x @ theta - y) ** 2) / 2


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_check_tells_right_from_wrong_in_any_units(scale):
    arguments = (reference.logistic_cost, THETA / [1, scale, scale, scale], X * scale, Y, 0.0)
    assert gradients.check(*arguments, gradient=reference.logistic_gradient)

    def slightly_off(*arguments):
        return reference.logistic_gradient(*arguments) * [1, 1, 1.001, 1]

    verdict = gradients.check(*arguments, gradient=slightly_off)
    assert not verdict and "1 of 4" in str(verdict) and "params[2]" in str(verdict)


def test_check_passes_at_an_optimum_where_the_gradient_is_rounding():
    best = np.linalg.lstsq(DESIGN, Y)[0]
    assert gradients.check(reference.linear_cost, best, X, Y, gradient=reference.linear_gradient)


def test_check_samples_every_leaf_and_names_a_nan():
    params = {"weights": np.ones((40, 40), np.float32), "bias": np.zeros(2, np.float32)}
    verdict = gradients.check(
        lambda p: p["weights"].sum() + jnp.linalg.norm(p["bias"]) ** 2, params, max_entries=6
    )
    assert not verdict and "params['bias'][0]: nan" in str(verdict) and "1,602" in str(verdict)


def test_check_takes_a_function_that_branches():
    assert gradients.check(lambda w: w**2 if w > 0 else -w, 3.0).numerical == pytest.approx([6])


def sines(dtype, offset=0):
    """A cost that is rounded inside, and hides that by returning a float64."""
    return lambda w: float(dtype(offset) + np.sin(w.astype(dtype)).sum())


@pytest.mark.parametrize(
    ("cost", "factor", "verdict"),
    [
        (sines(np.float32), 1, "ok"),
        (sines(np.float32), 1.002, "wrong"),
        (sines(jnp.bfloat16), 1, "cannot tell"),
        (sines(jnp.bfloat16), 2, "wrong"),
        (sines(jnp.bfloat16), 0, "wrong"),
        (sines(jnp.bfloat16, offset=1000), 1, "cannot tell"),
        (lambda w: np.sin(w).sum().round(7), 1, "ok"),
    ],
)
def test_check_judges_only_as_finely_as_the_noise_allows(cost, factor, verdict):
    result = gradients.check(cost, THETA, gradient=lambda w: factor * np.cos(w))
    assert result.verdict == verdict
    assert bool(result) == (verdict == "ok")
    assert str(result).startswith(verdict.upper())


def test_check_does_not_blame_a_gradient_at_or_beside_a_kink():
    assert "kink" in str(
        gradients.check(lambda w: abs(w).sum(), np.zeros(1), gradient=np.ones_like)
    )

    def ramp(w):  # level for a stretch that float32's noise hides
        return np.float32(100 + w - w.clip(-1e-7, 1e-7)).sum()

    result = gradients.check(ramp, np.zeros(1), gradient=lambda w: abs(w) > 1e-7)
    assert result.verdict == "cannot tell"


def test_check_takes_a_function_that_cannot_run_in_float64():
    def cost(w):
        return jax.lax.scan(lambda h, w: (jnp.tanh(h + w), None), jnp.float32(0), w)[0]

    assert gradients.check(cost, np.float32(THETA))


def test_a_changed_global_is_seen():
    def cost(w):
        return stiffness * w**2

    for stiffness in (1, 4):
        assert gradients.hessian(cost, 0.0).matrix.item() == 2 * stiffness


def test_per_example_gradients_are_the_errors_times_the_rows():
    expected = (reference.sigmoid(DESIGN @ THETA) - Y)[:, None] * DESIGN
    np.testing.assert_allclose(gradients.per_example(row_losses, THETA, X, Y), expected)


def test_the_largest_stable_rate_is_where_descent_starts_to_diverge():
    x = np.random.default_rng(1).standard_normal((120, 60))
    curvature = gradients.hessian(squared, np.zeros(60), x, Y)
    np.testing.assert_allclose(curvature.matrix, x.T @ x / 120, atol=1e-12)
    assert curvature.condition_number == pytest.approx(np.linalg.cond(x) ** 2)
    limit = gradients.max_learning_rate(squared, np.zeros(60), x, Y)
    assert limit == pytest.approx(curvature.max_learning_rate)
    below, above = (
        gradients.descent_path(squared, np.zeros(60), x, Y, learning_rate=s * limit, steps=500)
        for s in (0.98, 1.02)
    )
    assert (np.diff(below.costs) < 1e-12).all() and above.costs[-1] > 1e6
    line = above.plot().axes[0].lines[0]
    assert 1 < len(line.get_xdata()) < 500  # the runaway's tail is left out


def test_the_path_is_the_textbook_loops():
    def cost(theta, x, y):
        return row_losses(theta, x, y).mean()

    path = gradients.descent_path(cost, THETA[:2], X[:, :1], Y, steps=30)
    expected = reference.descend(reference.logistic_gradient, THETA[:2], X[:, :1], Y, steps=30)
    np.testing.assert_allclose(path.params, expected)
    np.testing.assert_allclose(path.plot().axes[0].lines[0].get_xydata(), path.points)


def test_influence_tracks_refits_and_finds_flipped_labels():
    flipped = np.abs(X @ [4, -3, 0]).argsort()[-60::10]
    y = np.where(np.isin(np.arange(120), flipped), 1 - Y, Y)
    names = np.array(["no", "yes"])
    labelled = (X, names[y.astype(int)], X_TEST, names[Y_TEST.astype(int)])
    estimate = gradients.influence(jb.LogisticRegression(), *labelled)

    def test_loss(kept):
        peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X[kept], y[kept])
        return log_loss(Y_TEST, peer.predict_proba(X_TEST))

    refits = np.array([test_loss(np.arange(120) != row) for row in range(120)]) - test_loss(y >= 0)
    assert np.corrcoef(estimate, refits)[0, 1] > 0.99
    assert np.polyfit(refits, estimate, 1)[0] == pytest.approx(1, abs=0.15)
    assert set(estimate.argsort()[:6]) == set(flipped)

    with pytest.raises(ValueError, match="maybe"):
        gradients.influence(jb.LogisticRegression(), *labelled[:3], ["maybe"] * 300)


def test_influence_of_a_function_matches_ridge_refits():
    def ridge(weight):
        return np.linalg.solve(X.T * weight @ X + 2 * np.eye(3), X.T @ (weight * Y))

    def test_loss(weight):
        return np.mean((X_TEST @ ridge(weight) - Y_TEST) ** 2) / 2

    expected = [(test_loss(1 - e) - test_loss(1 + e)) / 2e-4 for e in 1e-4 * np.eye(120)]
    estimate = gradients.influence(squared, X, Y, X_TEST, Y_TEST, params=ridge(1), l2=2)
    np.testing.assert_allclose(estimate, expected, rtol=1e-5, atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gradients.check(row_losses, THETA, X, Y), "one number"),
        (lambda: gradients.check(jnp.sum, THETA, gradient=lambda w: w[:2]), "shapes"),
        (lambda: gradients.hessian(jb.LinearRegression(), THETA), "model.objective"),
        (lambda: gradients.hessian(jnp.sum, np.zeros(20_000)), "too large"),
        (lambda: gradients.per_example(row_losses, THETA, X, Y[:5]), "one number of rows"),
        (lambda: gradients.descent_path(jnp.sum, THETA, learning_rate=-1), "negative"),
        (lambda: gradients.influence(row_losses, X, Y, X, Y), "params"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_numpy_cost_needs_its_own_gradient():
    with pytest.raises(ValueError, match="gradient="):
        jb.gradients.check(lambda w: float(np.sum(w**2)), np.ones(2))


def test_a_diverging_descent_is_drawn_as_one():
    path = jb.gradients.descent_path(lambda w: (w**2).sum(), np.ones(2), learning_rate=50)
    labels = [text.get_text() for text in path.plot().axes[0].get_legend().get_texts()]
    assert labels == ["start", "step 4, diverging"]


def test_a_path_with_momentum():
    path = gradients.descent_path(
        lambda w: (w**2).sum(), np.ones(1), learning_rate=0.25, steps=2, momentum=0.5
    )
    np.testing.assert_allclose(path.points[:, 0], [1, 0.5, 0])  # velocities 2, then 1 + 0.5 · 2


@pytest.mark.parametrize("offset", 10.0 ** np.arange(7))
@pytest.mark.parametrize("factor", [-1, 2, 10])
def test_noise_at_a_short_step_does_not_excuse_a_wrong_gradient(offset, factor):
    sizes = np.array([1, 100, 1e-3])
    found = jb.gradients.check(
        lambda p: np.sin(p) @ sizes + offset,
        np.array([0.3, 1.0, 2.0]),
        gradient=lambda p: np.cos(p) * sizes * [1, 1, factor],
    )
    assert repr(found).startswith("WRONG")

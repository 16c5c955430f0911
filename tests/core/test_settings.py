import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbasics as jb


class ShrunkMean(jb.Estimator):
    """An estimator as a user would write one."""

    task = "regression"
    shrink: float = jb.continuous(0.0, at_least=0, simpler="higher")

    def solve(self, x, y=None, *, weight=None, key=None):
        return jnp.average(y, weights=weight) / (1 + self.shrink), jb.Info()

    def apply(self, params, x):
        return jnp.full(len(x), params)


def test_a_users_estimator_sweeps_and_differentiates():
    x, y = np.zeros((6, 1)), np.array([1.0, 3, 1, 3, 1, 3])
    folds = np.array([0, 0, 1, 1, 2, 2])
    result = jb.sweep(ShrunkMean(), {"shrink": [0, 1]}, x, y, folds=folds)
    assert result.mean.tolist() == pytest.approx([1, 2])
    slope = jax.grad(jb.cv_loss)(ShrunkMean(shrink=1), x, y, jb.splits.from_assignment(folds))
    assert slope.shrink == pytest.approx(0.5)


def test_classes_with_the_same_fields_run_their_own_code():
    def kind(value):
        return type("Kind", (jb.Estimator,), {"apply": lambda self, params, x: x + value})

    run = jax.jit(lambda model: model.apply(None, 0))
    assert [int(run(kind(value)())) for value in range(20)] == list(range(20))


def test_keys_find_nested_settings():
    model = jb.Pipeline(jb.PolynomialFeatures(), jb.LinearRegression(solver=jb.GradientDescent()))
    changed = model.replace(**{"degree": 3, "solver.learning_rate": 2, "linearregression.l2": 5})
    assert (changed.degree, changed.learning_rate, changed.l2) == (3, 2.0, 5.0)
    assert model.l2 == 0
    assert pickle.loads(pickle.dumps(changed)) == changed


def test_a_shared_name_asks_for_its_step():
    model = jb.Pipeline(jb.PolynomialFeatures(), jb.PolynomialFeatures(), jb.LinearRegression())
    with pytest.raises(ValueError, match=r"0\.degree.*1\.degree"):
        model.replace(degree=3)
    assert model.replace(**{"1.degree": 3}).steps[1].degree == 3


def test_every_export_loads_and_changes_no_jax_setting():
    script = (
        "import jax; before = dict(jax.config.values); import jaxbasics as jb;"
        "[getattr(jb, name) for name in jb.__all__];"
        "print({k: v for k, v in before.items() if jax.config.values[k] != v})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "{}"


@pytest.mark.parametrize(
    ("habit", "advice"),
    [
        (lambda: jb.LinearRegression().fit, r"jb\.fit\(model, X, y\)"),
        (lambda: jb.Pipeline(jb.PCA()).transform, r"jb\.fit\(model, X, y\)\.transform"),
        (lambda: jb.Pipeline([("pca", jb.PCA())]), "one by one"),
        (lambda: jb.Pipeline(jb.PCA), r"write PCA\(\)"),
        (lambda: jb.tune(jb.LinearRegression(), ["l1", "l2"], [0, 1], [0, 1]), "one setting"),
    ],
)
def test_habits_from_elsewhere_are_shown_the_call_to_write(habit, advice):
    with pytest.raises((AttributeError, ValueError), match=advice):
        habit()

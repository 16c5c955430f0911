"""A subclass's own `lower`, `upper` or `penalty` is not read as the linear models' setting."""

from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbasics as jb

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X @ [3, -1, 0.5]
OWN = 2.0  # as either bound, it would change the fit
BASE = jb.LinearRegression


def ridge(l2):
    centred = X - X.mean(0)
    return np.linalg.solve(centred.T @ centred + l2 * np.eye(3), centred.T @ Y)


def subclass(name, value, annotation=None, bases=(BASE,)):
    annotations = {} if annotation is None else {name: annotation}
    return type("Own", bases, {name: value, "__annotations__": annotations})


def setting(name, bases=(BASE,)):
    return subclass(name, jb.continuous(OWN), float, bases)


def inheriting(*bases):
    return type("Child", bases, {})


WAYS = {
    "continuous": setting,
    "static": lambda name: subclass(name, jb.static(OWN), float),
    "plain default": lambda name: subclass(name, OWN, float),
    "constant": lambda name: subclass(name, OWN),
    "class variable": lambda name: inheriting(subclass(name, OWN, ClassVar[float])),
    "changed": lambda name: subclass(name, OWN, bases=(subclass(name, 0, ClassVar[float]),)),
    "property": lambda name: subclass(name, property(lambda _: OWN)),
    "parent's": lambda name: inheriting(setting(name)),
    "first mixin's": lambda name: inheriting(subclass(name, OWN, bases=()), BASE),
    "last mixin's": lambda name: inheriting(BASE, subclass(name, OWN, bases=())),
    "last mixin's setting": lambda name: inheriting(BASE, setting(name, (jb.Estimator,))),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["lower", "upper", "penalty"])
def test_it_keeps_its_value_and_leaves_the_fit_alone(name, way):
    fitted = jb.fit(WAYS[way](name)(l2=1), X, Y)
    assert getattr(fitted.model, name) == OWN
    assert_allclose(fitted.coef, ridge(1))


def test_methods_keep_their_names():
    class Own(BASE):
        def penalty(self):
            return self._penalty()

        def _penalty(self):
            return OWN

    assert Own().penalty() == OWN
    assert_allclose(jb.fit(Own(l1=3), X, Y).coef, jb.fit(BASE(l1=3), X, Y).coef)


def test_the_other_bound_still_binds():
    assert jb.fit(setting("upper")(lower=0), X, Y).coef.min() == 0


def test_its_own_objective_is_swept_and_saved(tmp_path):
    class Own(BASE):
        lower: float = jb.continuous(OWN)

        def objective(self, params, x, y=None, *, weight=None):
            usual = super().objective(params, x, y, weight=weight)
            return usual + self.lower * (params.coef**2).sum() / (2 * weight.sum())

    result = jb.sweep(Own(), {"lower": [2, 20]}, X, Y, folds=2)
    assert_allclose(result.scores, jb.sweep(BASE(), {"l2": [2, 20]}, X, Y, folds=2).scores, 1e-4)
    result.fitted.save(tmp_path / "own.safetensors")
    loaded = jb.load(tmp_path / "own.safetensors", Own=Own)
    assert loaded.model.lower == 2
    assert_allclose(loaded.coef, ridge(2), rtol=1e-6)

"""Every estimator, loss and metric, traced. `test_annotations.py` runs this with the checks on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import TypeCheckError

import jaxbasics as jb
from jaxbasics.numerics.arrays import weighted_mean
from tests.contract.case import Case
from tests.contract.test_accelerators import fit_and_sweep
from tests.contract.test_contract import CASES

ROWS = 7


def test_the_checks_are_on():
    with pytest.raises(TypeCheckError):
        weighted_mean(jnp.ones(2), jnp.ones(3))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_estimator(case):
    program, arguments = fit_and_sweep(case)
    jax.eval_shape(program, *arguments)


@pytest.mark.parametrize(
    "model",
    [
        jb.LinearRegression(l2=1),
        jb.LinearRegression(l1=1),
        jb.LogisticRegression(l2=1),
        jb.QuantileRegression(),
    ],
    ids=repr,
)
def test_solver_on_the_host(model):
    jb.fit(model, *Case(model).data())


@pytest.mark.parametrize("name", jb.losses.__all__)
def test_loss(name):
    shape = (ROWS, 3) if name in ("softmax_cross_entropy", "dice") else (ROWS,)
    loss = getattr(jb.losses, name)
    jax.eval_shape(jax.grad(lambda z, y: loss(z, y).sum()), np.ones(shape), np.ones(shape))


METRICS = [each for each in vars(jb.metrics).values() if isinstance(each, jb.metrics.Metric)]
MADE = [jb.metrics.top_k(2), jb.metrics.per_label(jb.metrics.f1)]


@pytest.mark.parametrize("metric", METRICS + MADE, ids=repr)
@pytest.mark.parametrize("shape", [(ROWS,), (ROWS, 3)])
def test_metric(metric, shape):
    if len(shape) == 2 or metric.task in ("regression", "classification"):
        jax.eval_shape(metric.__call__, np.ones(shape), np.ones(shape), np.ones(ROWS))

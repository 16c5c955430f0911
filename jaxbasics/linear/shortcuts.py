"""Which models the verbs may hand to the engine, and not to their own `solve`."""

import numpy as np

from jaxbasics.core.estimator import Estimator, is_overridden
from jaxbasics.features.batching import is_plain_pipeline, split_steps
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.linear.model import Linear
from jaxbasics.solvers.auto import AutoSolver


def linear_step(model: Estimator) -> Linear:
    last = steps_of(model)[-1]
    assert isinstance(last, Linear)
    return last


def on_engine(model: Estimator, rows_elsewhere: bool = False) -> bool:
    *steps, last = steps_of(model)
    if not isinstance(last, Linear) or not isinstance(last.solver, AutoSolver):
        return False
    if is_overridden(last, "_solve") or (
        isinstance(model, Pipeline) and not is_plain_pipeline(model)
    ):
        return False
    loss, each_target = last._loss, 2 in (np.ndim(last.l2), np.ndim(last._l1))
    if loss.form == "whole" or (loss.couples_outputs and each_target):
        return False
    return not rows_elsewhere or not (loss.form == "kinked" or split_steps(tuple(steps))[0])


def takes_sparse(model: Estimator) -> bool:
    return on_engine(model) and not split_steps(steps_of(model)[:-1])[0]

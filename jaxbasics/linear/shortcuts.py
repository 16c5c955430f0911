"""Which models the verbs may hand to the engine, and not to their own `solve`."""

import numpy as np

from jaxbasics.core.estimator import Estimator, is_overridden
from jaxbasics.features.batching import is_plain_pipeline, split_steps
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.linear.model import Linear
from jaxbasics.penalties import Penalty
from jaxbasics.solvers.auto import AutoSolver


def linear_step(model: Estimator) -> Linear:
    last = steps_of(model)[-1]
    assert isinstance(last, Linear)
    return last


def on_engine(model: Estimator, rows_elsewhere: bool = False) -> bool:
    """Whether the model is a built-in linear one, alone or at the end of a plain pipeline."""
    *steps, last = steps_of(model)
    if not isinstance(last, Linear) or not isinstance(last.solver, AutoSolver):
        return False
    if is_overridden(last, "_solve"):
        return False
    if isinstance(model, Pipeline) and not is_plain_pipeline(model):
        return False
    if last._penalty_or_bounds is not None and isinstance(last._penalty_or_bounds.penalty, Penalty):
        return False  # the user's functions are JAX's, so the whole fit is compiled
    loss = last._loss
    has_penalty_by_target = np.ndim(last.l2) == 2 or np.ndim(last._l1) == 2
    if loss.form == "whole" or (loss.couples_outputs and has_penalty_by_target):
        return False
    return not rows_elsewhere or not (loss.form == "kinked" or split_steps(tuple(steps))[0])


def takes_sparse(model: Estimator) -> bool:
    """Whether the engine fits the model, and all its steps are affine, so that x stays sparse."""
    return on_engine(model) and not split_steps(steps_of(model)[:-1])[0]

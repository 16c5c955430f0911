"""What leave-one-out from one fit refuses, and why."""

import jax
import numpy as np

from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.data.dataset import Dataset
from jaxbasics.features.pca import PCA
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.features.step import Step
from jaxbasics.linear.model import Linear
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.placement import Placement

REMEDY = "Give a number of folds instead."
BLIND_SOLVES = (Step.solve, PCA.solve)  # they are known to ignore y, and so need not be traced


def check_model(model: Estimator, dataset: Dataset) -> None:
    if reason := why_not(model, dataset):
        raise ValueError(f'Leave-one-out from one fit ("loo") {reason}. {REMEDY}')


def check_rows_to_leave(dataset: Dataset, placement: Placement) -> None:
    if placement.rows_elsewhere:
        raise ValueError(f'Leave-one-out ("loo") needs all rows on one host. {REMEDY}')
    if np.count_nonzero(dataset.training_weight()) < 2:
        raise ValueError("Leave-one-out needs two or more rows with any weight. Give more rows.")


def why_not(model: Estimator, dataset: Dataset) -> str | None:
    """What keeps this model from leaving rows out by a Newton step, if anything does."""
    *steps, last = steps_of(model)
    name = type(last).__name__
    if not isinstance(last, Linear):
        return f"is for the linear models, and {name} is not one"
    if last._loss.form == "kinked":
        return f"needs a smooth loss, and that of {name} has a kink"
    if last._loss.form == "whole":
        return f"needs a loss that is a sum over the rows, and this {name}'s is not"
    if last._penalty_or_bounds is not None:
        return "takes only the penalties l1 and l2, and no bounds"
    if not on_engine(model):
        return (
            "starts from the exact optimum, so it needs the default solver, no subclass that "
            "changes the fit, and for a loss of your own one penalty for all targets"
        )
    for index, step in enumerate(steps):
        is_blind = type(step).solve in BLIND_SOLVES
        if step._traits.reads_loss or (not is_blind and _reads_y(steps[: index + 1], dataset)):
            return (
                f"fits the steps once, on all rows, and {type(step).__name__} reads y, so each "
                "held-out row's target would shape its own features"
            )
    return None


def _reads_y(steps: list[Estimator], dataset: Dataset) -> bool:
    """Whether y enters any operation when these steps are fitted. They are traced, and not run."""
    pipeline = Pipeline(*steps, Estimator())

    def learn(x: jax.Array, y: jax.Array, weight: jax.Array) -> Params:
        return pipeline._solve_transforms(Rows(x, y, weight), jax.random.key(0))[0]

    arrays = (dataset.x, np.asarray(dataset.y), dataset.weight)
    program = jax.make_jaxpr(learn)(*(jax.ShapeDtypeStruct(a.shape, np.float32) for a in arrays))
    y = program.jaxpr.invars[1]
    operands = [operand for operation in program.eqns for operand in operation.invars]
    return any(operand is y for operand in [*operands, *program.jaxpr.outvars])

"""Compile the passes that a plan is sure to need, side by side, before its solver asks for them.

A first call on a small table is nearly all compiling, and XLA compiles a program on one core. Only
the arguments' shapes matter here. A pass that is not listed is compiled when it is first run.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbasics.engine.arrow import arrow_hessian
from jaxbasics.engine.pass_shapes import (
    choose_fits_a_call,
    compile_hessian_ahead,
    pass_of,
    selection_like,
)
from jaxbasics.engine.path import probes_per_hessian
from jaxbasics.engine.table import Table
from jaxbasics.linear import tile_hessians, tiles
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.plan import Method, Plan
from jaxbasics.linear.tiles import Fit


def compile_ahead(table: Table, loss: Loss, plan: Plan) -> None:
    layout, method = table.layout, plan.quick or plan.exact
    target_sets, outputs, _ = layout.y.shape
    fits_per_call = choose_fits_a_call(table, method)

    # One fit's arguments, with any values.
    number, real = np.zeros(1, int), np.zeros(1)
    fit, fold = Fit(number, number), Fit(number, None)
    theta, per_row = np.zeros((1, outputs, layout.width)), np.zeros((1, 1, 0))

    def start(function: Callable, *arguments: Any, per_row: Any = None, **static: int) -> None:
        task = pass_of(table, function, loss, fits_per_call, arguments[1:], static)
        table.compile_ahead(task, arguments, per_row)

    def probes(count: int) -> tuple[Fit, np.ndarray]:
        numbers = np.zeros((1, count), int)
        return Fit(numbers, numbers), np.zeros((1, count, outputs, layout.width))

    def start_class_grams(damping: np.ndarray | None) -> None:
        own_theta = np.zeros((1, outputs, layout.features + 1))
        features = selection_like(layout, layout.features + 1)
        start(tile_hessians.class_grams, fit, own_theta, features, damping, blocks=plan.blocks)

    if method is Method.CLASS_BLOCKS:
        start_class_grams(damping=None)
        start(tiles.gradient, fit, theta)
        if layout.test is not None:
            start(tiles.effect, fit, theta, theta)
    elif method is Method.LBFGS:
        count = probes_per_hessian(len(layout.train), target_sets, plan.folds_share_curvature)
        start(tile_hessians.curvature, fold, number, *probes(count), None, blocks=plan.blocks)
        start(tiles.gradient, fit, theta)
        start(tiles.effect, fit, theta, theta)
    elif method in (Method.RIDGE, Method.LASSO):
        start(tiles.least_squares, fold, number, np.zeros((1, target_sets)))
        if layout.test is None:  # a single fit is refined
            start(tiles.gradient, fit, theta)
    elif method in (Method.INTERIOR_POINT, Method.MULTIPLIERS) or plan.huber_start:
        start(tiles.transposed_matvec, fit, per_row=per_row)
        start(tiles.matvec, fit, theta)
    elif method is Method.NEWTON:
        start(tiles.evaluate, fit, theta, theta)
        if plan.eliminates_levels:
            start(arrow_hessian, fit, theta, None)
        if plan.few_rows or plan.sparse_working_sets:
            if loss.form != "quadratic":
                start(tile_hessians.row_curvature, fit, theta, None)
            return
        if plan.working_sets or plan.holds_hessian:
            entries = 1 if plan.working_sets else outputs * (layout.features + 1)
            compile_hessian_ahead(table, loss, fits_per_call, entries)
            return
        if plan.eliminates_levels:
            return
        start(tile_hessians.hvp, fit, theta, theta, None)
        if plan.blocks and outputs > 1:
            start_class_grams(damping=real)
        else:
            start(tile_hessians.curvature, fit, number, *probes(1), real, blocks=plan.blocks)

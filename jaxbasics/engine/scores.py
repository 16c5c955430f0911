"""The fits' held-out predictions, and the metrics of them.

A metric that is a mean over the rows is summed tile by tile, in a pass. Any other, such as the area
under the ROC curve, needs all of a fold's held-out logits at once.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbasics import metrics
from jaxbasics.engine.design import Design
from jaxbasics.engine.pass_shapes import MOST_BLOCKS_OF_LOGITS
from jaxbasics.engine.requests import Solved, SquaredErrors
from jaxbasics.engine.resources import on_device, rounded_up
from jaxbasics.engine.table import Pass, Table
from jaxbasics.linear import tiles
from jaxbasics.linear.loss import Cells, rows_first
from jaxbasics.linear.plan import Method, Plan
from jaxbasics.linear.tiles import Fit, Theta, Tile, Totals
from jaxbasics.metrics import Metric, is_mean_of_rows
from jaxbasics.runtime.compiler import compiled, fetch

MOST_LOGITS = 2**22  # held at once
SCORED_AT_ONCE = 2  # times the logits of a solver's call, since all the fits are ready together
MOST_WHOLE_FOLDS = 16  # fits in one call of a metric that needs all of a fold's rows
FEWEST_ROWS = 256  # that a fold's held-out rows are padded to

Scores = Float[np.ndarray, "candidates folds metrics groups"]


class Scorer(NamedTuple):
    """The metrics, and how the target sets are grouped for them.

    With one group, all the target sets are scored together, as the outputs of one fit. With a group
    for each, as for shuffles of y, each gets a score of its own.
    """

    metrics: tuple[Metric, ...]
    log_link: bool
    groups: int = 1

    def of(
        self, logits: Cells, y: Cells, weight: Float[Array, " rows"]
    ) -> Float[Array, " metrics"]:
        logits = jnp.where(weight[None] > 0, logits, 0)  # a training row's may overflow
        outputs = rows_first(jnp.exp(logits) if self.log_link else logits)
        return jnp.stack([metric(outputs, rows_first(y), weight) for metric in self.metrics])


def score_tile(_: None, tile: Tile, fit: Fit, theta: Theta, *, scorer: Scorer) -> Totals:
    """The pass: each metric on the tile's held-out rows, times their weight."""
    weight = tiles.row_of(tile.test, fit.fold)

    def of_own_group(each_set: Array) -> Cells:
        return tiles.row_of(each_set.reshape(scorer.groups, -1, len(weight)), fit.target_set)

    y, offset = jax.tree.map(of_own_group, (tile.y, tile.offset))
    scores = scorer.of(tiles.logits(theta, tile.x, offset), y, weight)
    mass = weight.sum()
    return Totals(sums=jnp.where(mass > 0, scores * mass, 0))


def score(design: Design, solved: Solved, scorer: Scorer) -> Scores:
    """Every fit's held-out scores: from moments if they suffice, or else from the rows."""
    from_moments = {metrics.mse, metrics.rmse}
    if design.layout.offset is None:  # otherwise the moments lack the targets' own variance
        from_moments.add(metrics.r2)
    if solved.errors is not None and set(scorer.metrics) <= from_moments:
        return _from_squared_errors(solved.errors, scorer)
    theta = _by_group(solved, scorer.groups)
    if all(map(is_mean_of_rows, scorer.metrics)):
        return _by_tiles(design, theta, scorer)

    each_fold = []
    for fold in range(design.folds):
        y, weight = held_out_targets(design, fold, scorer.groups)
        scores = [
            _on_whole_fold(design, _scores_of, scorer, logits, group, y, weight)
            for group, logits in held_out_logits(design, theta[:, fold], fold)
        ]
        each_fold.append(np.concatenate(scores).reshape(len(theta), scorer.groups, -1))
    return np.stack(each_fold, axis=1).swapaxes(2, 3).astype(float)


def compile_score_ahead(table: Table, scorer: Scorer, plan: Plan) -> None:
    """See `ahead.py`. Least squares seldom needs the pass."""
    if plan.quick not in (Method.RIDGE, Method.LASSO) and all(map(is_mean_of_rows, scorer.metrics)):
        target_sets, outputs, _ = table.layout.y.shape
        theta = np.zeros((1, target_sets * outputs // scorer.groups, table.layout.width))
        fit = Fit(np.zeros(1, int), np.zeros(1, int))
        table.compile_ahead(_score_pass(table, scorer, theta.shape[1]), (fit, theta))


def held_out_outputs(design: Design, solved: Solved, fold: int) -> np.ndarray:
    """The logits (candidates, rows, outputs) of a fold's held-out rows, in the data's order."""
    theta, rows = _by_group(solved, 1)[:, fold], _held_out_rows(design, fold)
    logits = np.concatenate([each for _, each in held_out_logits(design, theta, fold)])
    return logits[..., design.layout.order[rows].argsort()].mT


def held_out_targets(design: Design, fold: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """y as (groups, outputs, rows), and the weights, of this host's held-out rows."""
    layout, rows = design.layout, _held_out_rows(design, fold)
    assert layout.test is not None
    y = layout.y.take(rows, -1)
    return y.reshape(groups, y.shape[0] * y.shape[1] // groups, -1), layout.test[fold, rows]


def held_out_logits(
    design: Design, theta: Float[np.ndarray, "candidates groups outputs width"], fold: int
) -> Iterator[tuple[np.ndarray, Float[np.ndarray, "fits outputs rows"]]]:
    """Yield a few fits at a time, each with the number of its group."""
    layout, rows = design.layout, _held_out_rows(design, fold)
    groups, outputs = theta.shape[1:3]
    flat = theta.reshape(-1, *theta.shape[2:])
    table = design.table(theta.dtype)
    all_rows = int(design.resources.placement.largest(layout.rows))
    at_once = rounded_up(max(MOST_LOGITS // (all_rows * outputs), 1))
    task = Pass(tiles.matvec, None, min(_fits_a_call(table, groups, outputs), at_once), outputs)
    for first in range(0, len(flat), at_once):
        own = flat[first : first + at_once]
        folds = np.full(len(own), fold)
        each_fit = Fit(folds, None), design.columns.to_table(folds, own.astype(float))
        logits = table.run(task, each_fit, layout.test_spans[folds]).per_row
        group = np.arange(first, first + len(own)) % groups
        logits = logits.take(rows, -1)
        if layout.offset is not None:
            logits += layout.offset.take(rows, -1).reshape(groups, outputs, len(rows))[group]
        yield group, logits


def score_and_slope(
    design: Design, scorer: Scorer, theta: Float[np.ndarray, "target_sets outputs width"], fold: int
) -> tuple[float, Float[np.ndarray, "target_sets outputs width"]]:
    """One fit's first score, and its gradient in theta."""
    layout, rows = design.layout, _held_out_rows(design, fold)
    together = theta.reshape(1, 1, -1, theta.shape[-1])
    ((group, logits),) = held_out_logits(design, together, fold)
    y, weight = held_out_targets(design, fold, 1)
    found = _on_whole_fold(design, _slopes_of, scorer, logits, group, y, weight)[0]

    folds = np.array([fold])
    slopes = np.zeros((*logits.shape[:2], layout.rows))
    slopes[..., rows] = found[1:].reshape(*logits.shape[:2], -1)[..., : len(rows)]
    task = Pass(tiles.transposed_matvec, None, 1, len(y[0]))
    spans = layout.test_spans[folds]
    gradient = design.table(float).run(task, (Fit(folds, None),), spans, per_row=slopes).sums
    return float(found[0]), design.columns.from_table(folds, gradient).reshape(theta.shape)


def _by_tiles(design: Design, theta: np.ndarray, scorer: Scorer) -> Scores:
    layout, outputs = design.layout, theta.shape[3]
    assert layout.test is not None
    _, fold, group = (each.ravel() for each in np.indices(theta.shape[:3]))
    flat = theta.reshape(-1, *theta.shape[3:])
    in_table = design.columns.astype(theta.dtype).to_table(fold, flat)
    table = design.table(theta.dtype)
    task = _score_pass(table, scorer, outputs)
    totals = table.run(task, (Fit(fold, group), in_table), layout.test_spans[fold])
    mass = design.resources.placement.total(layout.test.sum(1))
    return (totals.sums / mass[fold, None]).reshape(*theta.shape[:3], -1).swapaxes(2, 3)


def _on_whole_fold(
    design: Design,
    function: Any,
    scorer: Scorer,
    logits: np.ndarray,
    group: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
) -> np.ndarray:
    """Run a function of all hosts' held-out rows, for each fit. Sizes are padded to a few."""
    placement, dtype = design.resources.placement, logits.dtype
    rows = rounded_up(max(int(placement.largest(len(weight))), FEWEST_ROWS))
    filler = design.layout.y[..., :1].reshape(*y.shape[:2], 1)  # a target that any metric takes

    def padded(values: np.ndarray, fill: Any = 0) -> np.ndarray:
        whole = np.empty((*values.shape[:-1], rows), dtype)
        whole[..., : len(weight)] = values
        whole[..., len(weight) :] = fill
        return np.concatenate(list(placement.pool(whole)), axis=-1)

    logits = padded(logits)
    y = padded(y, filler)
    all_weight = padded(weight)
    most_fits = 1 if len(logits) == 1 else MOST_WHOLE_FOLDS
    block = min(most_fits, rounded_up(MOST_LOGITS // logits[0].size + 1))
    found = []
    with on_device(design.resources.devices_for(dtype)[0], dtype):
        for first in range(0, len(logits), block):
            own = np.arange(first, first + block).clip(max=len(logits) - 1)
            arguments = logits[own], y[group[own]] if len(y) > 1 else y, all_weight
            with jax.default_matmul_precision("highest"):
                program = compiled(function, arguments, scorer, quickly=True)
            found.append(fetch(program.run(arguments), design.resources.stop))
    return np.concatenate(found)[: len(logits)]


def _scores_of(arguments: tuple[Array, Array, Array], scorer: Scorer) -> Array:
    logits, y, weight = arguments
    if len(y) == 1:
        return jax.vmap(scorer.of, (0, None, None))(logits, y[0], weight)
    return jax.vmap(scorer.of, (0, 0, None))(logits, y, weight)


def _slopes_of(arguments: tuple[Array, Array, Array], scorer: Scorer) -> Array:
    """For one fit: its first score, followed by that score's slope in each logit."""
    logits, y, weight = arguments
    value, slopes = jax.value_and_grad(lambda z: scorer.of(z, y[0], weight)[0])(logits[0])
    return jnp.append(value, slopes)[None]


def _from_squared_errors(errors: SquaredErrors, scorer: Scorer) -> Scores:
    def by_group(values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:2], scorer.groups, -1).mean(-1)

    mse, r2 = by_group(errors.of_fits), by_group(1 - errors.of_fits / errors.of_mean)
    known = {metrics.mse: mse, metrics.rmse: np.sqrt(mse), metrics.r2: r2}
    return np.stack([known[metric] for metric in scorer.metrics], axis=2)


def _by_group(solved: Solved, groups: int) -> np.ndarray:
    """theta, with the target sets that are scored together as the outputs of one fit."""
    theta = solved.expanded().theta
    return theta.reshape(*theta.shape[:2], groups, -1, theta.shape[-1])


def _score_pass(table: Table, scorer: Scorer, outputs: int) -> Pass:
    fits_per_call = _fits_a_call(table, scorer.groups, outputs)
    return Pass(score_tile, None, fits_per_call, outputs, (("scorer", scorer),))


def _fits_a_call(table: Table, groups: int, outputs: int) -> int:
    """The fits in one call. It does not depend on the grid, so all grids share the program."""
    usual = table.resources.sizes(table.dtype).logits_per_row
    logits = min(max(SCORED_AT_ONCE * usual, groups), MOST_BLOCKS_OF_LOGITS * usual)
    return max(logits // outputs, 1)


def _held_out_rows(design: Design, fold: int) -> np.ndarray:
    assert design.layout.test is not None
    return np.flatnonzero(design.layout.test[fold])

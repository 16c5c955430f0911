"""Every row's held-out logits, from fits on all the rows.

Each candidate is solved once, `inverse_hessians.py` factorises its Hessian, and the pass in
`leverage.py` takes one Newton step for each row. This file feeds that pass.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxbasics.data.memory import require_memory
from jaxbasics.engine.design import Design
from jaxbasics.engine.inverse_hessians import Factored, InverseHessians
from jaxbasics.engine.leverage import Optima, leave_one_out_tile
from jaxbasics.engine.pass_shapes import hessian_room
from jaxbasics.engine.requests import FLOAT64_SEARCH, Accuracy, Request, Solved
from jaxbasics.engine.resources import FITS_SHARE
from jaxbasics.engine.scores import Scorer
from jaxbasics.engine.solve import solve
from jaxbasics.engine.table import Pass
from jaxbasics.linear.model import Linear
from jaxbasics.linear.plan import Plan
from jaxbasics.linear.stopping import Tolerance
from jaxbasics.linear.tiles import Fit

# The step divides by 1 - leverage. Below this, too much of that difference is rounding.
LEAST_SLACK = 1e-9
NEWTON_TOLERANCE = Tolerance(movement=1e-2, held_out=None)  # a last step leaves about its square
MOST_VALUES = 2**22  # that the pass returns for one chunk of candidates
# The ridges that share one projection of the rows. A wider table's is dearer, so more share it.
RIDGES_AT_ONCE = (32, 128)


class LeftOut(NamedTuple):
    """Some candidates' results for each row that has weight, in the order of the data.

    A row's values are all NaN if its leverage is 1, or if the fit has no proper Hessian.
    """

    leverage: Float[np.ndarray, "candidates target_sets rows"]
    logits: Float[np.ndarray, "candidates target_sets outputs rows"]
    scores: Float[np.ndarray, "candidates target_sets metrics rows"]


def accuracy_for(model: Linear) -> Accuracy:
    """The step starts from the optimum itself, so it cannot use a search's rough L-BFGS fits."""
    if model._loss.form == "quadratic" and model._l1 is not None:
        return FLOAT64_SEARCH  # the lasso's quick method is exact
    return FLOAT64_SEARCH._replace(lbfgs=None, newton=NEWTON_TOLERANCE)


def leave_one_out(
    design: Design, request: Request, plan: Plan, scorer: Scorer
) -> Iterator[tuple[np.ndarray, Solved, LeftOut]]:
    """Yield a few candidates at a time, with their numbers and their fits on all rows.

    The design has one fold, which trains on and scores every row. The metrics are means of rows.
    """
    inverses = InverseHessians(design, request, plan)
    runner = _Runner(design, request, scorer, inverses.is_ridge)
    runner.compile_ahead(plan)

    target_sets, outputs, rows = design.layout.y.shape
    values = 1 + outputs + len(scorer.metrics)
    most_values = min(MOST_VALUES, int(design.resources.memory * FITS_SHARE) // 8)
    at_once = max(most_values // (target_sets * values * rows), runner.sharing // target_sets, 1)
    for members, solved in solve(design, request, plan):
        for first in range(0, len(members), at_once):
            chunk = slice(first, first + at_once)
            own = solved.take(chunk)
            theta = own.theta.reshape(-1, outputs, design.width)
            found = np.full((len(theta), values, rows), np.nan)
            for factored in inverses.factored(members[chunk], theta):
                found[factored.fits] = runner.run(factored)

            is_determined = found[:, :1] < 1 - LEAST_SLACK
            np.copyto(found, np.nan, where=~is_determined)
            found = found.reshape(-1, target_sets, values, rows)
            leverage, logits, scores = np.split(found, [1, 1 + outputs], axis=2)
            yield members[chunk], own, LeftOut(leverage[:, :, 0], logits, scores)


class _Runner:
    """Pads the pass's arguments to a few shapes, since each shape is compiled."""

    def __init__(self, design: Design, request: Request, scorer: Scorer, is_ridge: bool) -> None:
        self.design = design
        self.loss = request.loss
        self.scorer = scorer
        self.table = design.table(np.float64)
        self.outputs = design.layout.y.shape[1]
        few, many = RIDGES_AT_ONCE
        self.sharing = 1  # the fits in one call
        if is_ridge:
            self.sharing = few if design.width <= many else many

    def compile_ahead(self, plan: Plan) -> None:
        """Beside the solver's own passes; see `ahead.py`. Under l1, the first fits are small."""
        chosen = 1 if plan.working_sets else self.design.width
        optima = Optima(
            basis=np.zeros((self.outputs * chosen, self.outputs, chosen)),
            gains=np.zeros((1, self.outputs * chosen)),
            theta=np.zeros((1, self.outputs, chosen)),
            target_set=np.zeros(1, int),
        )
        self.table.compile_ahead(*self._call(np.arange(chosen), optima))

    def run(self, factored: Factored) -> Float[np.ndarray, "fits values rows"]:
        basis, *each_fit = factored.optima
        found = []
        for first in range(0, len(factored.fits), self.sharing):
            some = Optima(basis, *(part[first : first + self.sharing] for part in each_fit))
            task, arguments = self._call(factored.features, some)
            totals = self.table.run(task, arguments, self.design.layout.test_spans)
            found.append(totals.per_row[0, : len(some.theta)])
        return np.concatenate(found) if len(found) > 1 else found[0]

    def _call(self, features: np.ndarray, optima: Optima) -> tuple[Pass, tuple]:
        """The padding is all zeros: features with no coefficient, and vectors with no gain."""
        width = self.design.layout.width
        chosen = hessian_room(len(features), width)
        size = hessian_room(len(optima.basis), self.outputs * width)
        self._check_memory(size, chosen)
        padded = Optima(
            basis=_padded(optima.basis, (size, self.outputs, chosen)),
            gains=_padded(optima.gains, (self.sharing, size)),
            theta=_padded(optima.theta, (self.sharing, self.outputs, chosen)),
            target_set=_padded(optima.target_set, (self.sharing,)),
        )
        fold = np.zeros(1, int)
        selection = self.design.columns.selection(fold, _padded(features, (chosen,))[None])
        work = self.outputs * (size + self.sharing)
        task = Pass(leave_one_out_tile, self.loss, 1, work, (("scorer", self.scorer),))
        return task, (Fit(fold, None), selection, jax.tree.map(lambda part: part[None], padded))

    def _check_memory(self, size: int, chosen: int) -> None:
        """The basis, and a tile's projection on it."""
        needed = 8 * size * self.outputs * (chosen + self.table.cut.tile_rows)
        require_memory(
            needed,
            self.design.resources.memory,
            "Leave-one-out",
            "is allowed by max_memory",
            "Raise max_memory, use fewer features, or give a number of folds.",
        )


def _padded(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    whole = np.zeros(shape, values.dtype)
    whole[tuple(map(slice, values.shape))] = values
    return whole

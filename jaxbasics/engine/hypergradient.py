"""The slope of a held-out score in a penalty, by the implicit function theorem, on the host."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxbasics.engine.fold import Fold
from jaxbasics.engine.newton import Objective
from jaxbasics.engine.passes import Passes
from jaxbasics.engine.requests import Request
from jaxbasics.engine.scores import Scorer
from jaxbasics.linear.loss import Cells
from jaxbasics.runtime.precision import resolve_dtype


class ScoreAndSlopes(Scorer):
    def __call__(self, _: Any, logits: Cells, y: Cells, weight: Array) -> list[Array]:
        score, slopes = jax.value_and_grad(lambda z: Scorer.__call__(self, _, z, y, weight)[0][0])(
            logits
        )
        return [score[None], slopes]


def score_and_slope(
    fold: Fold,
    request: Request,
    theta: Float[np.ndarray, "copies outputs width"],
    scorer: ScoreAndSlopes,
    name: str,
) -> tuple[float, Float[np.ndarray, " features"]]:
    """The score, and its derivative in each feature's l1 or l2.

    At the optimum, H · d theta = -theta · d l2, or -sign(theta) · d l1, among the active entries.
    """
    train, test, width = fold.train, fold.test, fold.width
    assert test is not None
    rows = len(test.weight)
    y, size = test.y.reshape(1, -1, rows), 1 << max(rows - 1, 255).bit_length()
    passes = Passes((), y, test.weight, resolve_dtype(None, np.float64), size, test.resources)
    score, slopes = passes.over(scorer, test.design(np.float64).times(theta).reshape(y.shape))
    pulls, total = test.design(np.float64).pull(slopes.reshape(test.y.shape)), np.zeros(width)

    for copy, (own, pull) in enumerate(zip(theta, pulls, strict=True)):
        penalties = request.penalties.take([0], [copy])
        l1 = penalties.of(0, width, np.arange(width))[1]
        chosen = np.ones(own.shape, bool) if l1 is None else (own != 0) | (l1 == 0)
        columns, (_, entry) = np.flatnonzero(chosen.any(0)), chosen.nonzero()
        objective = Objective(
            train.design(np.float64).columns(columns),
            train._replace(y=train.y[[copy]]).passes(request.loss, np.float64),
            request.loss,
            chosen[:, columns],
            *penalties.of(0, width, entry),
        )
        model = objective.expand(own[chosen], 0)
        response = model.solve(train.resources.driver, pull[chosen])
        total -= np.bincount(
            entry, response * (own if name == "l2" else np.sign(own))[chosen], width
        )
    return score.item(), total[:-1]

"""A fold's held-out predictions, and the metrics of them."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbasics.engine.fold import Part
from jaxbasics.engine.passes import Passes
from jaxbasics.engine.penalties import Solved
from jaxbasics.linear.loss import Cells, rows_first
from jaxbasics.metrics import Metric, is_mean_of_rows
from jaxbasics.runtime.precision import resolve_dtype

MOST_LOGITS = 2**22  # held at once


@dataclasses.dataclass(frozen=True)
class Scorer:
    """A pass that gives each metric's score. Equal scorers share a program."""

    metrics: tuple[Metric, ...]
    log_link: bool

    def __call__(self, _: Any, logits: Cells, y: Cells, weight: Array) -> list[Array]:
        outputs = rows_first(jnp.exp(logits) if self.log_link else logits)
        return [metric(outputs, rows_first(y), weight)[None] for metric in self.metrics]


def held_out_logits(
    part: Part, solved: Solved
) -> Float[np.ndarray, "candidates copies outputs rows"]:
    design = part.design(solved.theta.dtype)
    return (design if solved.basis is None else design.rotated(solved.basis)).times(solved.theta)


def score(
    part: Part, solved: Solved, scorer: Scorer, copies: int
) -> Float[np.ndarray, "candidates metrics copies"]:
    """The outputs are scored as this many `copies`: all as one, or each on its own."""
    resources, count = part.resources, len(solved.theta)
    y, weight, size = part.y.reshape(copies, -1, len(part.weight)), part.weight, part.tile_rows
    # Padding costs logarithms, so the tiles are smaller than those of a gradient.
    size = min(size, resources.tile_rows(len(weight), 2048 if count * copies < 1000 else 8192))
    by_tile = all(map(is_mean_of_rows, scorer.metrics))
    if not by_tile:
        y, weight = _from_all_hosts(part, y, "edge"), _from_all_hosts(part, weight, "constant")
        size = 1 << max(len(weight) - 1, 255).bit_length()
    passes = Passes(
        (),
        y,
        weight,
        np.float32 if solved.theta.dtype == np.float32 else resolve_dtype(None, np.float64),
        size,
        resources,
        max(count * copies, 2),
    )
    masses = np.add.reduceat(weight, np.arange(0, len(weight), size))

    found, step = [], max(MOST_LOGITS // int(resources.agreed(y.size)), 1)
    for start in range(0, count, step):
        logits = held_out_logits(part, solved.take(slice(start, start + step)))
        logits = logits.reshape(-1, y.shape[1], logits.shape[-1])
        logits = logits if by_tile else _from_all_hosts(part, logits, "constant")
        scores = np.stack(passes.over(scorer, logits, np.arange(len(logits)) % copies), 1)
        found.append(resources.total([scores @ masses]) / part.mass if by_tile else scores[..., 0])
    return np.concatenate(found).reshape(count, copies, -1).swapaxes(1, 2)


def _from_all_hosts(part: Part, values: np.ndarray, padding: Any) -> np.ndarray:
    if not part.resources.is_shared:
        return values
    missing = int(part.resources.largest([values.shape[-1]])) - values.shape[-1]
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)], padding)
    return np.concatenate(list(part.resources.placement.pool(padded)), -1)

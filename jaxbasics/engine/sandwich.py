"""Huber and White's sandwich covariance, and Liang and Zeger's for rows that come in groups.

With H the Hessian of the summed loss, and s the sum of one group's rows' gradients, it is

    H⁻¹ · (Σ s · sᵀ) · H⁻¹ · G / (G - 1) · (n - 1) / (n - k)

for G groups, n rows and k coefficients. Where there are no groups, each row is its own, and the
last two factors become n / (n - k), which is known as HC1. Weights are inside both H and s, so
their scale does not matter.

The table on the device is not in the order of the groups. So this pass takes the rows in that
order, a block at a time, and hands the sum of an unfinished group on to the next block.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxbasics.engine.design import Design
from jaxbasics.engine.resources import on_device
from jaxbasics.numerics.arrays import matmul
from jaxbasics.runtime.compiler import compiled

BLOCK_CELLS = 2**15
FEWEST_BLOCK_ROWS = 256

Square = Float[Any, "width width"]


class Block(NamedTuple):
    x: Float[Any, "rows width"]
    slope: Float[Any, " rows"]
    curvature: Float[Any, " rows"]
    starts_group: Bool[Any, " rows"]


class Sums(NamedTuple):
    hessian: Square
    scatter: Square  # Σ s · sᵀ, over the groups that are finished
    unfinished: Float[Any, " width"]  # s of the last group so far


def add_block(arguments: tuple[Sums, Block, Square]) -> Sums:
    """The rows come sorted by group. The arguments are one tuple, as `compiled` takes them."""
    sums, block, basis = arguments
    x = matmul(block.x, basis)
    gradients = x * block.slope[:, None]
    group = jnp.cumsum(block.starts_group)  # 0 is the group that the block before left unfinished
    by_group = jax.ops.segment_sum(gradients, group, len(x) + 1).at[0].add(sums.unfinished)
    finished = by_group.at[group[-1]].set(0)
    return Sums(
        hessian=sums.hessian + matmul(x.T * block.curvature[None], x),
        scatter=sums.scatter + matmul(finished.T, finished),
        unfinished=by_group[group[-1]],
    )


def sandwich(
    design: Design,
    basis: Square,
    slope: Float[np.ndarray, " rows"],
    curvature: Float[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"],
) -> Square:
    """The covariance of γ, where the coefficients are basis · γ.

    The basis has a column of zeros for each direction to be left out. There must be two groups or
    more, and more rows than directions.
    """
    sums = _sum_over_blocks(design, basis, slope, curvature, groups)
    used = np.flatnonzero(basis.any(0))
    cells = np.ix_(used, used)
    scatter = sums.scatter + np.outer(sums.unfinished, sums.unfinished)
    if not np.isfinite(sums.hessian[cells]).all():
        return np.full_like(basis, np.nan)
    inverse = np.linalg.pinv(sums.hessian[cells], hermitian=True)

    rows, count = np.float64(len(groups)), np.float64(len(np.unique(groups)))
    correction = count / (count - 1) * (rows - 1) / (rows - len(used))
    covariance = np.zeros_like(basis)
    covariance[cells] = correction * inverse @ scatter[cells] @ inverse
    return covariance


def _sum_over_blocks(
    design: Design, basis: Square, slope: np.ndarray, curvature: np.ndarray, groups: np.ndarray
) -> Sums:
    """All is padded with zeros to the table's width, so that few programs are compiled."""
    width = design.layout.width
    size = max(BLOCK_CELLS // width, FEWEST_BLOCK_ROWS)
    order = np.argsort(groups, kind="stable")
    starts_group = np.diff(groups[order], prepend=-1) != 0

    def block_from(first: int) -> Block:
        rows = order[first : first + size]
        x = np.concatenate([part for _, part in design.host_rows(0, rows)])
        by_row = slope[rows], curvature[rows], starts_group[first : first + size]
        return Block(_padded(x, size, width), *(_padded(each, size) for each in by_row))

    sums = Sums(np.zeros((width, width)), np.zeros((width, width)), np.zeros(width))
    with on_device(design.resources.devices_for(np.float64)[0], np.float64):
        padded_basis = jax.device_put(_padded(basis, width, width))
        for first in range(0, len(order), size):
            arguments = sums, block_from(first), padded_basis
            sums = jax.block_until_ready(compiled(add_block, arguments).run(arguments))
        return jax.device_get(sums)


def _padded(values: np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(values, [(0, size - own) for size, own in zip(shape, values.shape, strict=True)])

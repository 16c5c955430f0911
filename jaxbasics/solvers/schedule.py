"""The order in which to solve a path of penalties, and where each solve should start.

The optimum is a smooth function of the penalty's logarithm. So a block of penalties starts from
the line through the last solutions, and a long path is solved at a few anchors only: the polynomial
through those is usually so near every other optimum that one gradient confirms it.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxbasics.numerics.arrays import divide, matmul

ANCHORS = 20


class Schedule(NamedTuple):
    """Jobs in blocks. A job starts from a weighted sum of the solutions of earlier jobs."""

    strengths: Float[Array, "blocks lanes"]
    mixture: Float[Array, "blocks lanes jobs"]
    interpolated: Bool[np.ndarray, " blocks"]
    job_of: Int[Array, " strengths"]


def plan(strengths: Float[Array, " strengths"], lanes: int) -> Schedule:
    """`strengths` are positive, in any order. `lanes` divides ANCHORS."""
    count, dtype = len(strengths), strengths.dtype
    lanes = min(lanes, count)
    anchors = ANCHORS if count > 2 * ANCHORS else 0
    jobs = anchors + count + -count % lanes
    # A path starts at its easy end, the strongest penalty. Checks then return from the weakest.
    order = jnp.argsort(strengths if anchors else -strengths)
    queue = strengths[order[np.minimum(np.arange(jobs - anchors), count - 1)]]
    job_of = jnp.zeros(count, jnp.int32).at[order].set(anchors + np.arange(count, dtype=np.int32))
    if anchors:
        queue, mixture = _through_anchors(queue, lanes)
        mixture = jnp.pad(mixture, ((0, 0), (0, jobs - anchors)))
    else:
        mixture = _extrapolation(jnp.log(queue), lanes)
    interpolated = np.arange(0, jobs, lanes) >= (anchors or jobs)
    mixture = mixture.astype(dtype).reshape(-1, lanes, jobs)
    return Schedule(queue.reshape(-1, lanes), mixture, interpolated, job_of)


def _through_anchors(
    ascending: Float[Array, " strengths"], lanes: int
) -> tuple[Float[Array, " jobs"], Float[Array, "jobs anchors"]]:
    """Chebyshev's nodes, at which interpolation is stable, and then the strengths themselves."""
    dtype, logs = ascending.dtype, jnp.log(ascending)
    middle, half = (logs[-1] + logs[0]) / 2, (logs[-1] - logs[0]) / 2
    degrees = np.arange(ANCHORS)
    angles = np.pi * (degrees + 0.5) / ANCHORS
    nodes = np.cos(angles).astype(dtype)
    to_series = np.linalg.inv(np.cos(np.outer(angles, degrees))).astype(dtype)
    position = jnp.arccos(jnp.clip(divide(logs - middle, half), -1, 1))
    interpolation = matmul(jnp.cos(position[:, None] * degrees.astype(dtype)[None]), to_series)
    mixture = jnp.concatenate([_extrapolation(nodes, lanes), interpolation])
    return jnp.concatenate([jnp.exp(middle + half * nodes), ascending]), mixture


def _extrapolation(
    logs: Float[Array | np.ndarray, " jobs"], lanes: int
) -> Float[Array, "jobs jobs"]:
    """Weights that continue the line through the last two jobs before each job's block."""
    last = np.maximum(np.arange(len(logs)) // lanes * lanes - 1, 0)
    before = np.maximum(last - 1, 0)
    # Two jobs that are almost the same say little about the slope, so the reach is capped.
    reach = jnp.minimum(divide(logs - logs[last], logs[last] - logs[before]), lanes)[:, None]
    pick = np.eye(len(logs), dtype=logs.dtype)
    return (1 + reach) * pick[last] - reach * pick[before]

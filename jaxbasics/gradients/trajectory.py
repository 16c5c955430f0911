"""Gradient descent that remembers where it went."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Params
from jaxbasics.data.checks import check_setting
from jaxbasics.gradients.flat import Cost, Flat, flattened, full_precision
from jaxbasics.runtime.compiler import outermost_jit
from jaxbasics.solvers.descent import GradientDescent

GRID = 80  # points along each side of the contour plot
RUNAWAY = 1e3  # the plot ends where the cost has risen to this many times its start
FEWEST_STEPS = 4  # but not so soon that the overshooting is lost
NARROWEST = 0.2  # the least extent of the plot's shorter side, as a share of the longer
MARGIN = 0.3  # around the path, as a share of its extent


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DescentPath:
    """The start, and the state after each step."""

    points: Float[np.ndarray, "steps+1 size"]  # the parameters, flattened
    costs: Float[np.ndarray, " steps+1"]
    _flat: Flat

    @property
    def params(self) -> Params:
        """The last parameters, in the structure of the first."""
        return self._flat.unflatten(self.points[-1])

    def plot(self, *, ax: Any = None) -> Any:
        """The path over the contours of the cost, as a Matplotlib figure.

        Beyond two parameters, it shows the plane through the end in which the path moves most.
        """
        from jaxbasics.plots.gradients import contours

        size = self.points.shape[1]
        if size < 2:
            raise ValueError("Contours need two parameters or more. Plot `costs` against `points`.")
        bounded = self.costs <= RUNAWAY * max(abs(self.costs[0]), 1)
        early = (np.arange(len(bounded)) <= FEWEST_STEPS) & np.isfinite(self.costs)
        points = self.points[np.logical_and.accumulate(bounded | early)]
        if size == 2:
            origin = np.zeros(2)
            axes = np.eye(2)
            names = [self._flat.name(0), self._flat.name(1)]
        else:
            origin = points[-1]
            # The row of zeros makes sure of two directions, even for a path of one point.
            offsets = np.r_[points - origin, np.zeros((1, size))]
            axes = np.linalg.svd(offsets, full_matrices=False).Vh[:2]
            names = ["first direction of travel", "second direction of travel"]
        path = (points - origin) @ axes.T
        extent = np.ptp(path, axis=0)
        margin = MARGIN * np.maximum(extent, NARROWEST * extent.max() or 1)
        u, v = np.linspace(path.min(0) - margin, path.max(0) + margin, GRID).T
        grid = np.stack(np.meshgrid(u, v), -1)
        with full_precision() as dtype:
            plane = (part.astype(dtype) for part in (grid, origin, axes))
            surface = np.asarray(_surface(self._flat, *plane))
        return contours(u, v, surface, path, names, diverges=not bounded.all(), ax=ax)

    def __repr__(self) -> str:
        first, last = self.costs[[0, -1]]
        return f"DescentPath({len(self.costs) - 1} steps, cost {first:.4g} to {last:.4g})"


def descent_path(
    cost: Cost,
    start: Params,
    *data: Any,
    learning_rate: float = 0.1,
    steps: int = 100,
    optimizer: Any = optax.sgd,
    **settings: Any,
) -> DescentPath:
    """Descend `cost(params, *data)` from `start`.

    Args:
        cost: A function that returns one number.
        start: The first parameters, as any pytree of arrays.
        *data: The cost's other arguments.
        learning_rate: The size of the steps.
        steps: The number of steps.
        optimizer: A function that makes an Optax optimiser.
        **settings: Any other settings of `GradientDescent`.

    Returns:
        A `DescentPath`, with the `points` and `costs` along the way, the last `params`, and `plot`.

    >>> descent_path(lambda w: (w**2).sum(), np.ones(2), learning_rate=0.25, steps=2).points
    array([[1.  , 1.  ],
           [0.5 , 0.5 ],
           [0.25, 0.25]])
    """
    solver = GradientDescent(
        learning_rate=learning_rate, steps=steps, optimizer=optimizer, **settings
    )
    for setting in solver._settings():
        check_setting(setting, setting.value)
    with flattened(cost, start, data) as (flat, vector):
        points, costs = jax.device_get(_descend(solver, flat, vector))
    if not np.isfinite(costs[0]):
        raise ValueError(f"The cost is {costs[0]} at the start. Start from other parameters.")
    return DescentPath(points, costs, flat)


@outermost_jit
def _descend(solver: GradientDescent, flat: Flat, start: Array) -> tuple[Array, Array]:
    one_more = solver.replace(steps=solver.steps + 1)  # each state is recorded before its step
    return one_more._descend(flat, start, keep=lambda point: point)[1]


@outermost_jit
def _surface(
    flat: Flat, grid: Float[Array, "v u 2"], origin: Array, axes: Float[Array, "2 size"]
) -> Float[Array, "v u"]:
    cost_along = jax.vmap(lambda place: flat(origin + jnp.matmul(place, axes)))
    return jax.lax.map(cost_along, grid)

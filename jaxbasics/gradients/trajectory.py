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

        if (size := self.points.shape[1]) < 2:
            raise ValueError("Contours need two parameters or more. Plot `costs` against `points`.")
        bounded = self.costs <= RUNAWAY * max(abs(self.costs[0]), 1)
        early = (np.arange(len(bounded)) <= FEWEST_STEPS) & np.isfinite(self.costs)
        points = self.points[np.logical_and.accumulate(bounded | early)]
        if size == 2:
            origin, axes, names = np.zeros(2), np.eye(2), [self._flat.name(i) for i in (0, 1)]
        else:
            origin, names = points[-1], ["first direction of travel", "second direction of travel"]
            axes = np.linalg.svd(np.r_[points - origin, np.zeros((1, size))], False)[2][:2]
        path = (points - origin) @ axes.T
        spread = np.maximum(np.ptp(path, axis=0), 0.2 * np.ptp(path, axis=0).max() or 1)
        u, v = np.linspace(path.min(0) - 0.3 * spread, path.max(0) + 0.3 * spread, GRID).T
        with full_precision() as dtype:
            plane = (a.astype(dtype) for a in (np.stack(np.meshgrid(u, v), -1), origin, axes))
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
    """Descend `cost(params, *data)` from `start`. The keywords are those of `GradientDescent`.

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

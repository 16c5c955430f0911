"""The elastic net for many penalties at once: ½ Σ weight · |x·coef - y|² plus both penalties."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbasics.numerics.arrays import matmul
from jaxbasics.solvers.least_squares import Table, Targets, Weight
from jaxbasics.solvers.proximal import Quadratic, Vector, fista, minimise_quadratic

Penalties = Float[Array, "candidates features"]
# Steps taken by all candidates together, before those that remain are finished one by one.
SHARED_STEPS = 400


def lasso_path(
    x: Table, y: Targets, weight: Weight, l1: Penalties, l2: Penalties
) -> tuple[Float[Array, "candidates targets features"], Bool[Array, " candidates"]]:
    """Each candidate's coefficients, and whether they are sure to be accurate."""
    eps = jnp.finfo(x.dtype).eps
    root = jnp.sqrt(weight)[:, None]
    x, y = root * x, root * y
    gram = matmul(x.T, x) if len(x) >= x.shape[1] else None
    squares, origin = (x**2).sum(0), jnp.zeros_like(x[0])

    def for_target(y: Float[Array, " rows"]) -> tuple[Array, Array]:
        slope, total = -matmul(y, x), matmul(y, y)
        tolerance = eps**1.25 * total

        def problem(l1: Vector, l2: Vector) -> Quadratic:
            def times(v: Vector) -> Vector:
                return l2 * v + (matmul(matmul(x, v), x) if gram is None else matmul(v, gram))

            return Quadratic(origin, slope, times, jnp.where(squares > 0, squares + l2, 1), l1)

        def finish(lane: tuple[Vector, Vector, Vector]) -> tuple[Array, Array]:
            q = problem(*lane[:2])
            coef, solved = minimise_quadratic(q, lane[2], tolerance, rounds=30)
            # Squaring x costs digits: what rounding hides must be small beside the objective.
            objective = total / 2 + q.change(coef)
            blur = eps * (total + (squares * coef**2).sum())
            return coef, solved & (blur <= 1e-5 * objective)

        rough = jax.vmap(lambda *each: fista(problem(*each), origin, tolerance, SHARED_STEPS))
        return jax.lax.map(finish, (l1, l2, rough(l1, l2)))

    coef, sure = jax.lax.map(for_target, y.T)
    return coef.swapaxes(0, 1), sure.all(0)

"""The minimum of a quadratic plus an L1 penalty: the lasso, and each step of `newton`.

Two methods take turns. Proximal gradient steps are cheap and find which entries are zero, but
crawl when columns are correlated. Once the signs are known the penalty is linear, and one linear
solve lands on the minimum however correlated they are.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxbasics.numerics.arrays import matmul

Vector = Float[Array, " size"]
Scalar = Float[Array, ""]

# A Hessian up to this size is held whole. Of a larger one, only a block half as wide is.
DENSE = 1024


class Quadratic(NamedTuple):
    """slope · d + ½ d · H d + Σ l1 · |point|, where d = point - origin."""

    origin: Vector
    slope: Vector
    times: Callable[[Vector], Vector]  # multiplies by H
    scale: Vector  # roughly H's diagonal, and positive: it makes the columns' units irrelevant
    l1: Vector

    def gradient(self, point: Vector) -> Vector:
        return self.slope + self.times(point - self.origin)

    def change(self, point: Vector) -> Scalar:
        """The value at a point, less that at the origin."""
        smooth = (self.slope + self.gradient(point)) / 2 * (point - self.origin)
        return (smooth + self.l1 * (jnp.abs(point) - jnp.abs(self.origin))).sum()

    def residual(self, point: Vector, gradient: Vector) -> Scalar:
        """The squared length of the shortest subgradient, beyond what rounding explains."""
        steepest = jnp.where(
            point == 0, soft_threshold(gradient, self.l1), gradient + self.l1 * jnp.sign(point)
        )
        rounding = jnp.finfo(point.dtype).eps ** 2 * len(point) * self.scale * point**2
        return (steepest**2 / self.scale - rounding).sum()

    def block(self, index: Array) -> Float[Array, "chosen chosen"]:
        """Some rows and columns of H."""

        def row(entry: Array) -> Array:
            return self.times(jnp.zeros_like(self.origin).at[entry].set(1))[index]

        batches = -(-len(index) // 128)  # bounds the memory
        entries = jnp.resize(index, (batches, -(-len(index) // batches)))
        return jax.lax.map(jax.vmap(row), entries).reshape(-1, len(index))[: len(index)]


def soft_threshold(x: Array, threshold: Array) -> Array:
    """Move towards zero by the threshold, and stop there. This is where exact zeros come from."""
    return x - jnp.clip(x, -threshold, threshold)


def minimise_quadratic(
    q: Quadratic, start: Vector, tolerance: Scalar, rounds: int
) -> tuple[Vector, Bool[Array, ""]]:
    """A point whose residual is within the tolerance, and whether one was found.

    The point is NaN if H turns out to curve downward.
    """
    size = len(start) if len(start) <= DENSE else DENSE // 2

    def improve(state: tuple[Vector, Scalar, Array]) -> tuple[Vector, Scalar, Array]:
        point, _, count = state
        if size < len(point):
            crowded = jnp.count_nonzero(point) > 0.9 * size
            point = fista(q, point, tolerance, jnp.where(crowded, 2 * size, 0))
        point = _improve_block(q, point, size, tolerance)
        return point, q.residual(point, q.gradient(point)), count + 1

    state = (start, q.residual(start, q.gradient(start)), jnp.int32(0))
    point, residual, _ = jax.lax.while_loop(
        lambda state: (state[1] > tolerance) & (state[2] < rounds), improve, state
    )
    return point, residual <= tolerance


class _Fista(NamedTuple):
    point: Vector
    gradient: Vector
    ahead: Vector  # where momentum leads
    ahead_gradient: Vector
    age: Scalar  # steps since momentum was last dropped


def fista(q: Quadratic, start: Vector, tolerance: Scalar, limit: Array | int) -> Vector:
    """Accelerated proximal gradient steps, at one product with H each."""

    def step(state: tuple[_Fista, Scalar, Array]) -> tuple[_Fista, Scalar, Array]:
        old, stiffness, count = state
        rate = 1 / (stiffness * q.scale)
        point = soft_threshold(old.ahead - rate * old.ahead_gradient, rate * q.l1)
        gradient, move = q.gradient(point), point - old.ahead
        overshot = (move * (gradient - old.ahead_gradient)).sum() > (move**2 / rate).sum()
        uphill = (move * q.scale * (point - old.point)).sum() < 0
        age = jnp.where(uphill, 0, old.age + 1)
        momentum = age / (age + 3)
        new = _Fista(
            point,
            gradient,
            point + momentum * (point - old.point),
            gradient + momentum * (gradient - old.gradient),  # exact, as the gradient is linear
            age,
        )
        kept = jax.tree.map(partial(jnp.where, overshot), old, new)
        return kept, stiffness * jnp.where(overshot, 2, 0.99), count + 1

    def unfinished(state: tuple[_Fista, Scalar, Array]) -> Array:
        return (q.residual(state[0].point, state[0].gradient) > tolerance) & (state[2] < limit)

    gradient, one = q.gradient(start), jnp.ones((), start.dtype)
    first = _Fista(start, gradient, start, gradient, 0 * one)
    return jax.lax.while_loop(unfinished, step, (first, one, jnp.int32(0)))[0].point


def _improve_block(q: Quadratic, point: Vector, size: int, tolerance: Scalar) -> Vector:
    """Work on the entries that are not zero, and on those nearest to leaving zero."""
    gradient, index = q.gradient(point), jnp.arange(size)
    if size < len(point):
        urge = jnp.where(point == 0, jnp.abs(gradient) - q.l1, jnp.inf) / jnp.sqrt(q.scale)
        index = jax.lax.top_k(urge, size)[1]
    hessian = q.block(index)
    diagonal = jnp.where(jnp.diag(hessian) > 0, jnp.diag(hessian), q.scale[index])
    part = Quadratic(point[index], gradient[index], partial(matmul, hessian), diagonal, q.l1[index])
    # A little extra on the diagonal lets dependent columns factorise.
    extra = jnp.finfo(point.dtype).eps * 4 * size**0.5 * diagonal
    rough = fista(part, part.origin, tolerance, 50 + size // 2)
    return point.at[index].set(_settle(part, hessian + jnp.diag(extra), rough))


def _settle(q: Quadratic, hessian: Float[Array, "size size"], start: Vector) -> Vector:
    """The minimum with no sign flipped: an entry that reaches zero on the way stays there."""

    def step(state: tuple[Vector, Array]) -> tuple[Vector, Array]:
        point, _ = state
        free = (point != 0) | (q.l1 == 0)
        face = jnp.where(free[:, None] & free[None], hessian, jnp.diag(q.scale))
        gradient = jnp.where(free, q.gradient(point) + q.l1 * jnp.sign(point), 0)
        move = -jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(face), True), gradient)
        flips = (q.l1 > 0) & (point * (point + move) < 0)
        reach = jnp.where(flips, -point / move, 1)
        # Stopping at the first zero always descends. Zeroing every flip at once may do better.
        careful = jnp.where(flips & (reach == reach.min()), 0, point + reach.min() * move)
        bold = jnp.where(flips, 0, point + move)
        return jnp.where(q.change(bold) < q.change(careful), bold, careful), flips.any()

    return jax.lax.while_loop(lambda state: state[1], step, (start, jnp.bool_(True)))[0]

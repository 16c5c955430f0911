"""Principal component analysis."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import Info
from jaxbasics.core.settings import static
from jaxbasics.core.sized import Sized
from jaxbasics.numerics.arrays import Rows, as_float, centre, divide, matmul, safe_sqrt

Table = Float[Array, "rows features"]
Axes = Float[Array, "axes features"]

LARGEST_DEFAULT_K = 50
TIED_LOADINGS = 1e-4  # loadings within this share of the largest count as equal to it


class Projection(NamedTuple):
    mean: Float[Array, " features"]
    components: Float[Array, "k features"]
    explained_variance: Float[Array, " k"]  # divided by the number of rows less one
    explained_variance_ratio: Float[Array, " k"]


class PCA(Sized):
    """Project on the k axes that minimise Σ weightᵢ · |xᵢ - its projection|².

    Each axis points so that its largest loading is positive. The params hold the `mean`, the
    `components`, their `explained_variance` and their `explained_variance_ratio`.

    Args:
        k: how many axes to keep. None keeps them all.
        whiten: give each output unit variance, or make it zero if the training rows do not vary
            along its axis.

    >>> params, info = PCA(1).solve(jnp.array([[0.0, 0.0], [3.0, 4.0], [6.0, 8.0]]))
    >>> [round(loading, 3) for loading in params.components[0].tolist()]
    [0.6, 0.8]
    """

    k: int = static(None, kw_only=False, at_least=1, simpler="lower")
    whiten: bool = static(False, choices=(True, False))

    task = "transform"

    def _prepare(self, rows: Rows, key: PRNGKeyArray) -> Projection:
        if self._traits.fewest_rows > rows.x.shape[1]:
            raise ValueError(
                f"k is {self.k}, but PCA was given only {rows.x.shape[1]} features. Lower k."
            )
        x, mean = centre(rows.x, rows.weight)
        squares, axes = _spectrum(x * safe_sqrt(rows.weight)[:, None])
        mass = rows.weight.sum()
        if self.whiten:
            squares = jnp.where(squares > _rounding(rows, x, axes), squares, 0)
        # Weights that add up to less than two rows are shares, so no 1 is taken from their sum.
        variance = squares / jnp.where(mass > 1.5, mass - 1, mass)
        ratio = divide(squares, squares.sum())
        return Projection(mean, _signed(axes[: self.k]), variance[: self.k], ratio[: self.k])

    def _finish(
        self, shared: Projection, k: Int[ArrayLike, ""] | None, rows: Rows
    ) -> tuple[Projection, Info]:
        if k is None:
            return shared, Info()
        kept = (jnp.arange(self.k, dtype=jnp.int32)[:, None] < k).astype(rows.x.dtype)
        return shared._replace(components=shared.components * kept), Info()

    def apply(self, params: Projection, x: Table) -> Float[Array, "rows k"]:
        codes = matmul(as_float(x) - params.mean[None], params.components.T)
        return divide(codes, safe_sqrt(params.explained_variance)[None]) if self.whiten else codes

    def inverse(self, params: Projection, x: Float[Array, "rows k"]) -> Table:
        """The rows that these outputs reconstruct."""
        codes = as_float(x) * (safe_sqrt(params.explained_variance)[None] if self.whiten else 1)
        return matmul(codes, params.components) + params.mean[None]

    def _default_grid(self, train: Rows) -> dict[str, Any]:
        rows = int((train.weight > 0).sum())
        most = min(train.x.shape[1], max(rows // 2, 1), LARGEST_DEFAULT_K)
        return {"k": list(range(1, most + 1))}


def _rounding(rows: Rows, centred: Table, axes: Axes) -> Float[Array, " axes"]:
    """The sum of squares that rounding alone could leave along each axis.

    The cells were rounded at their own size, and perhaps to float32. An earlier step may have
    hidden that size, so a small share of each column's spread counts as rounding too.
    """
    x, centred = (jnp.where(rows.weight[:, None] > 0, part, 0) for part in (rows.x, centred))
    eps = jnp.finfo(x.dtype).eps
    was_float32 = (jax.lax.reduce_precision(x, exponent_bits=8, mantissa_bits=23) == x).all(0)
    cells = jnp.where(was_float32, eps.dtype.type(jnp.finfo(jnp.float32).eps), eps)[None] * x
    errors = cells**2 + (max(1e-8, 16 * float(eps)) * centred) ** 2
    return jax.lax.stop_gradient(matmul(axes**2, matmul(rows.weight, errors)))


def _signed(axes: Axes) -> Axes:
    """Of loadings that are equally large but for rounding, the first decides the sign."""
    largest = jnp.abs(axes) >= (1 - TIED_LOADINGS) * jnp.abs(axes).max(1, keepdims=True)
    return axes * jnp.sign(jnp.take_along_axis(axes, largest.argmax(1, keepdims=True), axis=1))


@jax.custom_jvp
def _spectrum(a: Table) -> tuple[Float[Array, " axes"], Axes]:
    """The eigenvalues and eigenvectors of aᵀa, largest first.

    They come from the SVD of a, since forming aᵀa would lose half of the digits.
    """
    square = jnp.linalg.qr(a, mode="r") if len(a) > a.shape[1] else a
    _, singular, axes = jnp.linalg.svd(square, full_matrices=False)
    noise = 8 * jnp.finfo(a.dtype).eps * singular[0]
    return jnp.where(singular <= noise, 0, singular) ** 2, axes


@_spectrum.defjvp
def _spectrum_jvp(primals: tuple[Table], tangents: tuple[Table]) -> Any:
    """The derivative of `_spectrum`, by first-order perturbation theory.

    Axis i turns toward axis j by (vᵢ · d(aᵀa) · vⱼ) / (λᵢ - λⱼ). Where two eigenvalues are equal,
    JAX's own rule gives NaN, and this one lets neither axis turn toward the other.
    """
    (a,), (da,) = primals, tangents
    values, axes = _spectrum(a)
    gram_change = matmul(matmul(axes, a.T), da) + matmul(matmul(axes, da.T), a)
    mixing = matmul(gram_change, axes.T)
    gaps = values[:, None] - values[None]
    apart = jnp.abs(gaps) > 16 * jnp.finfo(a.dtype).eps * values[:, None]  # by more than rounding
    within = matmul(mixing * divide(1, jnp.where(apart, gaps, 0)), axes)
    outside = (gram_change - matmul(mixing, axes)) * divide(1, values)[:, None]  # if a is wide
    return (values, axes), (jnp.diag(mixing), within + (outside if len(a) < a.shape[1] else 0))

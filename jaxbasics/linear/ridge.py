"""Ridge regression as one small JAX program, made to sit inside `jit(vmap(grad(...)))`.

    minimise  Σ weightᵢ · (xᵢ · coef + intercept - yᵢ)²  +  Σ l2 · coef²

Centring x and y removes the intercept, and scaling each row by √weight removes the weights. That
leaves a matrix A and targets b. The optimum solves the *augmented system* of least squares
(Björck, 1967), in which the residuals are unknowns beside the coefficients:

    A · coef  + q · dual = b        (the rows' equations)
    Aᵀ · dual - p · coef = 0        (the features' equations),    for any p · q = l2.

There are two ways to eliminate an unknown, and we take the one with the smaller Gram matrix:

    primal, for tall data:   p = l2, q = 1,   (AᵀA + l2) · coef = Aᵀb
    dual, for wide data:     p = 1, q = l2,   (AAᵀ + l2) · dual = b,   coef = Aᵀ · dual

Neither divides by l2, so both hold as l2 goes to zero. The Gram matrix is factorised once, by
Cholesky's method, or by an SVD where that would lose digits. `lax.custom_linear_solve` then gives
the derivatives, in both modes and of any order: each is one more solve with the same factors, and
no factorisation is ever differentiated.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxbasics.core.estimator import Info, Status
from jaxbasics.numerics.arrays import centre, divide, matmul
from jaxbasics.solvers.least_squares import rank_noise, unit_svd

Table = Float[Array, "rows features"]
Targets = Float[Array, "rows targets"]
Weight = Float[Array, " rows"]
Coef = Float[Array, "features targets"]
Penalty = Float[Array, "*features"]  # one number, or one for each feature
Pair = tuple[Targets, Coef]  # the system's unknowns (dual, coef), or its two right-hand sides


class Factors(NamedTuple):
    """The inverse of a Gram matrix BᵀB + l2, where B is A in the primal form and Aᵀ in the dual.

    If B, with √l2 stacked below it, is Q · R, then `root` is R⁻¹ and `basis` is the top of Q.
    Every method gives these same matrices, so a solve is a few products whichever one ran.
    """

    root: Float[Array, "short short"]  # root · rootᵀ is the inverse, or else the pseudo-inverse
    basis: Float[Array, "long short"]  # B · root
    null: Float[Array, "short short"]  # projects on the Gram matrix's null space; mostly zero


def ridge(
    x: Table,
    y: Float[Array, "rows *outputs"],
    weight: Weight,
    l2: Float[ArrayLike, "..."],
    intercept: bool = True,
) -> tuple[Float[Array, "*outputs features"], Float[Array, "*outputs"], Info]:
    """The coefficients, the intercept and the status, in the dtype of x.

    `l2` has shape (), (features,) or (targets, 1). Where dependent columns leave many optima, this
    is the shortest, and its derivative holds for changes that keep the rank.
    """
    # Inside `jit` every number is a tracer, so this is the last place where l2 can be read.
    penalised = not isinstance(l2, jax.core.Tracer) and bool(np.all(np.asarray(l2) > 0))
    return _ridge(x, y, weight, jnp.asarray(l2, x.dtype), intercept, penalised)


@partial(jax.jit, static_argnames=("intercept", "penalised"))
def _ridge(
    x: Table,
    y: Float[Array, "rows *outputs"],
    weight: Weight,
    l2: Float[Array, "..."],
    intercept: bool,
    penalised: bool,
) -> tuple[Float[Array, "*outputs features"], Float[Array, "*outputs"], Info]:
    (rows, features), outputs = x.shape, y.shape[1:]
    y = y.reshape(rows, -1)
    if intercept:
        x, x_mean = centre(x, weight)
        y, y_mean = centre(y, weight)

    def solve(y: Targets, l2: Penalty) -> Coef:
        if features > rows and l2.ndim == 0:
            return _dual_form(x, y, weight, l2, intercept, penalised)
        return _primal_form(x, y, weight, jnp.broadcast_to(l2, features), penalised)

    if l2.ndim == 2:
        # Each target needs factors of its own. They are made in turn, since batched
        # factorisations that run side by side can deadlock a CPU's thread pool.
        coef = jax.lax.map(lambda each: solve(*each)[:, 0], (y.T[:, :, None], l2[:, 0]))
    else:
        coef = solve(y, l2).T

    offset = y_mean - matmul(coef, x_mean) if intercept else jnp.zeros_like(y[0])
    finite = jnp.isfinite(coef).all() & jnp.isfinite(offset).all()
    status = jnp.where(finite, Status.CONVERGED.value, Status.NOT_FINITE.value)
    return coef.reshape(*outputs, features), offset.reshape(outputs), Info(status)


def _primal_form(x: Table, y: Targets, weight: Weight, l2: Penalty, penalised: bool) -> Coef:
    """Solve through AᵀA + l2, which is features × features."""
    scale, idle = _split_weight(weight)
    a, b = x * scale, y * scale
    factors = _factorise(stop_gradient(a), stop_gradient(l2), _svd_of_columns)

    def system(unknowns: Pair) -> Pair:
        dual, coef = unknowns
        penalty = coef * l2[:, None] + matmul(x.T, matmul(x, coef) * idle)
        return matmul(a, coef) + dual, matmul(a.T, dual) - penalty

    def eliminate(on_rows: Targets, on_features: Coef) -> Pair:
        whitened = matmul(factors.basis.T, on_rows) - matmul(factors.root.T, on_features)
        return on_rows - matmul(factors.basis, whitened), matmul(factors.root, whitened)

    def solve(_: Callable, sides: Pair) -> Pair:
        dual, coef = eliminate(*sides)
        # One step of iterative refinement: solve again, for what the first answer left over.
        dual_error, coef_error = eliminate(
            sides[0] - matmul(a, coef) - dual, sides[1] - matmul(a.T, dual) + coef * l2[:, None]
        )
        return dual + dual_error, coef + coef_error

    sides = (b, -matmul(x.T, y * idle))
    _, coef = jax.lax.custom_linear_solve(system, sides, solve, symmetric=True)
    return coef if penalised else _stay_shortest(coef, a, factors)


def _dual_form(
    x: Table, y: Targets, weight: Weight, l2: Float[Array, ""], centred: bool, penalised: bool
) -> Coef:
    """Solve through AAᵀ + l2, which is rows × rows."""
    features = x.shape[1]
    if centred:
        x = _with_constant_column(x)
    scale, idle = _split_weight(weight)
    a, b = x * scale, y * scale
    factors = _factorise(stop_gradient(a.T), stop_gradient(l2), _svd_of_rows)
    if not penalised:
        a, b = _mix_dependent_rows(x, y, weight, factors)
    idle = idle * divide(1.0, l2)  # this form's features' equations are the primal's over l2

    def system(unknowns: Pair) -> Pair:
        dual, coef = unknowns
        penalty = coef + matmul(x.T, matmul(x, coef) * idle)
        return matmul(a, coef) + dual * l2, matmul(a.T, dual) - penalty

    def solve(_: Callable, sides: Pair) -> Pair:
        on_rows, on_features = sides
        whitened = matmul(factors.root.T, on_rows) + matmul(factors.basis.T, on_features)
        dual = matmul(factors.root, whitened)
        coef = matmul(factors.basis, whitened) - on_features
        # One step of iterative refinement. The features' equations hold by construction.
        error = matmul(factors.root.T, on_rows - matmul(a, coef) - dual * l2)
        return dual + matmul(factors.root, error), coef + matmul(factors.basis, error)

    sides = (b, -matmul(x.T, y * idle))
    _, coef = jax.lax.custom_linear_solve(system, sides, solve, symmetric=True)
    return coef[:features]


def _split_weight(weight: Weight) -> tuple[Float[Array, "rows 1"], Float[Array, "rows 1"]]:
    """√weight, and the weights that are zero.

    The square root has no derivative at zero. So a row without weight is left out of A, and joins
    the features' equations as weight · xᵀ(y - x · coef): a term that is zero, but has a slope.
    """
    column = weight[:, None]
    is_idle = column == 0
    scale = jnp.where(is_idle, 0, jnp.sqrt(jnp.where(is_idle, 1, column)))
    return scale, jnp.where(is_idle, column, 0)


def _with_constant_column(x: Table) -> Float[Array, "rows features+1"]:
    """Centred rows sum to zero, so AAᵀ is singular, and a small l2 would call for the SVD.

    A constant column, as large as x's entries, fills the missing direction. Its coefficient is
    zero because y is centred too, so it changes no other.
    """
    size = stop_gradient(abs(x).max())
    return jnp.pad(x, ((0, 0), (0, 1)), constant_values=size)


def _factorise(
    b: Float[Array, "long short"], l2: Penalty, by_svd: Callable[[Array, Array], Factors]
) -> Factors:
    """Cholesky's factors if they can be trusted, and otherwise the SVD's.

    Under `vmap`, `lax.cond` computes both of its sides. A loop that runs at most once is a branch
    that stays one: the SVD runs only if some member of the batch needs it.
    """
    factors, trusted = _cholesky(b, l2)

    def redo(_: tuple[Factors, Array]) -> tuple[Factors, Array]:
        return by_svd(b, l2), jnp.bool_(True)

    return jax.lax.while_loop(lambda state: ~state[1], redo, (factors, trusted))[0]


def _cholesky(b: Float[Array, "long short"], l2: Penalty) -> tuple[Factors, Bool[Array, ""]]:
    """The factors, and whether one step of refinement brings a solve with them to full accuracy.

    Forming the Gram matrix squares the condition number. A solve is then wrong by about eps times
    the sum of the variance inflation factors, gramᵢᵢ · (gram⁻¹)ᵢᵢ, and refinement squares that
    error. If the factorisation breaks down, the sum is NaN and fails the test too.
    """
    limits, identity = jnp.finfo(b.dtype), jnp.eye(b.shape[1], dtype=b.dtype)
    gram = matmul(b.T, b) + identity * jnp.where(l2 < 0, jnp.nan, l2).reshape(1, -1)
    lower = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
    root = jax.lax.linalg.triangular_solve(lower, identity, lower=True, transpose_a=True)
    inflation = (root**2 * (gram * identity).sum(1, keepdims=True)).sum()
    trusted = inflation * limits.eps < limits.eps**0.5
    return Factors(root, matmul(b, root), jnp.zeros_like(root)), trusted


def _svd_of_columns(a: Table, l2: Penalty) -> Factors:
    """The primal form's factors. The penalty is one more row for each feature."""
    rows, features = a.shape
    stacked = jnp.concatenate([a, jnp.diag(jnp.sqrt(l2))])
    noise = rank_noise(float(jnp.finfo(a.dtype).eps), rows, features)
    u, gain, v, shrink = unit_svd(jnp, stacked, noise)
    directions, is_null = v * shrink[:, None], gain == 0

    # The null directions come last, so in reverse order a QR makes them orthonormal.
    q = jnp.linalg.qr(directions[:, ::-1])[0]
    q = jnp.where(is_null[None, ::-1], q, 0)
    null = matmul(q, q.T)
    # A solution with no part in the null space is the shortest.
    root = directions * gain[None]
    root = jnp.where((stacked != 0).any(0)[:, None], root - matmul(null, root), 0)
    return Factors(root, jnp.where(is_null[None], 0, u[:rows]), null)


def _svd_of_rows(b: Float[Array, "features rows"], l2: Float[Array, ""]) -> Factors:
    """The dual form's factors. One penalty adds l2 to every squared singular value."""
    u, values, vt = jnp.linalg.svd(b, full_matrices=False)
    # Rounding leaves dependent rows a tiny singular value, which a small l2 would magnify.
    noise = b.shape[1] * jnp.finfo(b.dtype).eps * values[0]
    values = jnp.where(values <= noise, 0, values)
    gain = divide(1.0, jnp.hypot(values, jnp.sqrt(l2)))
    null = matmul(jnp.where(gain[None] == 0, vt.T, 0), vt)
    return Factors(vt.T * gain[None], u * (values * gain)[None], null)


def _stay_shortest(coef: Coef, a: Table, factors: Factors) -> Coef:
    """Return `coef`, with the derivative that keeps it the shortest of many optima.

    The shortest optimum lies in the span of A's rows. The factors hold that span as it is, but a
    change dA tilts it into the null space, by null · dAᵀ · A⁺ᵀ (Golub and Pereyra, 1973). This
    projects on the tilted span, by a series that is exact for first and second derivatives.
    """
    change = matmul(matmul(_variation(a).T, factors.basis), factors.root.T)
    tilt = matmul(factors.null, change - matmul(change, change))
    moved = matmul(tilt, coef)
    return coef + moved - matmul(tilt.T, moved)


def _mix_dependent_rows(
    x: Table, y: Targets, weight: Weight, factors: Factors
) -> tuple[Table, Targets]:
    """Return A and b, with derivatives that hold for dependent rows without a penalty.

    Not all of such rows can be met, and the factors meet only some combinations of them. The right
    combinations are those of the normal equations, xᵀ · weight · (x · coef - y) = 0, which move
    with x and the weights. Multiplying by A⁺ᵀ makes them as many as the rows.
    """
    scale, _ = _split_weight(weight)
    mixing = matmul(factors.root, matmul(factors.basis.T, x.T)) * weight[None]
    diagonal = jnp.diag(scale[:, 0])
    dependent = (factors.null != 0).any()
    mixing = jnp.where(dependent, stop_gradient(diagonal) + _variation(mixing), diagonal)
    return matmul(mixing, x), matmul(mixing, y)


def _variation(value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Zero, with the derivatives of `value`."""
    return value - stop_gradient(value)

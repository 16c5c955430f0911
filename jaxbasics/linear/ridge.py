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

An l2 for each feature always takes the primal form, however wide the data are.

Neither form divides by l2, so both hold as l2 goes to zero. The Gram matrix is factorised once, by
Cholesky's method, or by an SVD where that would lose digits. `lax.custom_root` then gives the
derivatives, in both modes and nested: each is one more solve with the same factors, and no
factorisation is ever differentiated. So the batched LAPACK calls form a single chain, which
matters because two that run side by side can deadlock a CPU's thread pool.

Like `coef` itself, every vector here is stored as a row, with one row for each target.
The pure `solve` in `model.py` is the only caller; the verbs' engine has solvers of its own.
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
from jaxbasics.numerics.arrays import centre, divide, matmul, weighted_mean
from jaxbasics.solvers.least_squares import rank_noise, unit_svd

Table = Float[Array, "rows features"]
Targets = Float[Array, "targets rows"]
Coef = Float[Array, "targets features"]
Weight = Float[Array, " rows"]
Pair = tuple[Array, Array]  # the unknowns (dual, coef), or a value for each of the two equations
# From the two equations' right-hand sides to the unknowns. None is zero, and costs no product.
Solver = Callable[[Array, Array | None], Pair]
Solution = tuple[Float[Array, "*outputs features"], Float[Array, "*outputs"], Info]

# Refinement squares a solve's error, so in float32 it can undo an inflation of 1/√eps. Float64 gets
# no more, since dependent rows lose this factor whether or not the solve is refined.
MOST_INFLATION = 3000


class Factors(NamedTuple):
    """The inverse of a Gram matrix B · Bᵀ + l2, where B is Aᵀ in the primal form and A in the dual.

    Both methods give these same matrices, so a solve is a few products whichever of them ran.
    In the shapes, "short" is the number of B's rows, and "long" that of its columns.
    """

    root: Float[Array, "short short"]  # rootᵀ · root is the inverse, or else the pseudo-inverse
    basis: Float[Array, "short long"]  # root · B, whose rows are orthonormal if l2 is zero
    null: Float[Array, "short short"]  # orthonormal rows that root ignores, padded with zeros


class Attempt(NamedTuple):
    factors: Factors
    too_rough: Bool[Array, ""]


def ridge(
    x: Table,
    y: Float[Array, "rows *outputs"],
    weight: Weight | None,
    l2: Float[ArrayLike, "..."],
    intercept: bool = True,
) -> Solution:
    """The coefficients, the intercept and the status, in the dtype of x.

    `l2` has shape (), (features,) or (targets, 1). Where dependent columns leave many optima, this
    is the shortest, and its first and second derivatives hold for changes that keep the rank. The
    program is smallest when `weight` is None and `l2` is a positive constant.
    """
    # Inside `jit` every number is a tracer, so this is the last place where l2 can be read.
    penalised = not isinstance(l2, jax.core.Tracer) and bool(np.all(np.asarray(l2) > 0))
    return _ridge(x, y, weight, jnp.asarray(l2, x.dtype), intercept, penalised)


@partial(jax.jit, static_argnames=("intercept", "penalised"))
def _ridge(
    x: Table,
    y: Float[Array, "rows *outputs"],
    weight: Weight | None,
    l2: Float[Array, "..."],
    intercept: bool,
    penalised: bool,
) -> Solution:
    rows, features = x.shape
    outputs = y.shape[1:]
    y = y.reshape(rows, -1)
    if intercept:
        x, x_mean = _centre(x, weight)
        y, y_mean = _centre(y, weight)

    def solve(y: Targets, l2: Float[Array, "*features"]) -> Coef:
        if features > rows and l2.ndim == 0:
            return _dual_form(x, y, weight, l2, intercept, penalised)
        return _primal_form(x, y, weight, jnp.broadcast_to(l2, features))

    if l2.ndim == 2:
        # Each target needs factors of its own. They are made in turn, not side by side.
        coef = jax.lax.map(lambda each: solve(*each)[0], (y.T[:, None], l2[:, 0]))
    else:
        coef = solve(y.T, l2)

    offset = y_mean - matmul(coef, x_mean) if intercept else jnp.zeros_like(y[0])
    finite = jnp.isfinite(coef).all() & jnp.isfinite(offset).all()
    status = jnp.where(finite, Status.CONVERGED.value, Status.NOT_FINITE.value)
    return coef.reshape(*outputs, features), offset.reshape(outputs), Info(status)


def _centre(x: Table, weight: Weight | None) -> tuple[Table, Float[Array, " features"]]:
    """`centre`, which need not search for the heaviest row if there are no weights."""
    if weight is not None:
        return centre(x, weight)
    origin = stop_gradient(x[:1])
    offset = (x - origin).mean(0, keepdims=True)
    return x - origin - offset, (origin + offset)[0]


def _primal_form(
    x: Table, y: Targets, weight: Weight | None, l2: Float[Array, " features"]
) -> Coef:
    """Solve through AᵀA + l2, which is features × features."""
    a, b = _scale_rows(x, y, weight)
    factors = _factorise(a, l2, dual=False)

    def equations(unknowns: Pair) -> Pair:
        dual, coef = unknowns
        on_features = matmul(dual, a) - coef * l2[None]
        if weight is not None:
            on_features += _term_of_weightless_rows(x, y, weight, coef)
        return matmul(coef, a.T) + dual - b, on_features

    def eliminate(on_rows: Targets, on_features: Coef | None) -> Pair:
        whitened = matmul(factors.basis, on_rows.T).T
        if on_features is not None:
            whitened -= matmul(on_features, factors.root.T)
        return on_rows - matmul(whitened, factors.basis), matmul(whitened, factors.root)

    inverse = _refined(eliminate, a, p=l2[None], q=jnp.ones((), a.dtype))
    solution = inverse(b, None)
    _, coef = _differentiable(solution, equations, inverse)
    return _stay_shortest(coef, a, factors)


def _dual_form(
    x: Table,
    y: Targets,
    weight: Weight | None,
    l2: Float[Array, ""],
    centred: bool,
    penalised: bool,
) -> Coef:
    """Solve through AAᵀ + l2, which is rows × rows.

    `penalised` says that l2 is known to be positive, so `_mix_dependent_rows` can be left out.
    """
    features = x.shape[1]
    if centred:
        x = _with_constant_column(x, weight)
    a, b = _scale_rows(x, y, weight)
    factors = _factorise(a, l2, dual=True)
    if not penalised:
        a, b = _mix_dependent_rows(x, y, weight, factors, l2)
    # No coefficients can meet the part of b that dependent rows disagree on. Its dual, unmet / l2,
    # would drown the rest in rounding error, so it is kept out of the unknowns.
    unmet = stop_gradient(_project(b, factors.null))
    over_l2 = divide(1.0, l2)

    def equations(unknowns: Pair) -> Pair:
        dual, coef = unknowns
        # Aᵀ · unmet is zero, so the whole dual matters only where A changes.
        whole_dual = dual + unmet * over_l2
        on_features = matmul(dual, stop_gradient(a)) + matmul(whole_dual, _variation(a)) - coef
        if weight is not None:  # these equations are the primal form's, divided by l2
            on_features += _term_of_weightless_rows(x, y, weight, coef) * over_l2
        return matmul(coef, a.T) + dual * l2 - (b - unmet), on_features

    def eliminate(on_rows: Targets, on_features: Coef | None) -> Pair:
        whitened = matmul(factors.root, on_rows.T).T
        if on_features is None:
            return matmul(whitened, factors.root), matmul(whitened, factors.basis)
        start = -on_features  # the coefficients, if the dual were zero
        whitened -= matmul(start, factors.basis.T)
        return matmul(whitened, factors.root), start + matmul(whitened, factors.basis)

    within_span = _refined(eliminate, a, p=jnp.ones((), a.dtype), q=l2)

    def inverse(on_rows: Targets, on_features: Coef | None) -> Pair:
        dual, coef = within_span(on_rows, on_features)
        return dual + _project(on_rows, factors.null) * over_l2, coef

    solution = within_span(b, None)
    _, coef = _differentiable(solution, equations, inverse)
    return coef[:, :features]


def _refined(solve: Solver, a: Table, p: Array, q: Array) -> Solver:
    """Add a step of iterative refinement: solve once more, for what the answer leaves over."""

    def refined(on_rows: Targets, on_features: Coef | None) -> Pair:
        dual, coef = solve(on_rows, on_features)
        left_on_rows = on_rows - matmul(coef, a.T) - dual * q
        left_on_features = coef * p - matmul(dual, a)
        if on_features is not None:
            left_on_features += on_features
        dual_error, coef_error = solve(left_on_rows, left_on_features)
        # The dual of minute data can overflow where its coefficients do not.
        return dual + dual_error, coef + jnp.where(jnp.isnan(coef_error), 0, coef_error)

    return refined


def _differentiable(solution: Pair, equations: Callable[[Pair], Pair], inverse: Solver) -> Pair:
    """Return `solution`, a root of `equations`, with derivatives in all that they close over.

    The equations stay zero as the data changes, so by the implicit function theorem the change of
    the solution solves a linear system with the same symmetric matrix. `inverse` applies that
    matrix's inverse. Declaring it a linear solve tells JAX how to differentiate it once more.
    """

    def tangent_solve(matrix: Callable[[Pair], Pair], sides: Pair) -> Pair:
        # JAX cannot transpose the solve if only one side depends on the change. This ties them.
        sides = jax.lax.optimization_barrier(sides)
        return jax.lax.custom_linear_solve(matrix, sides, lambda _, v: inverse(*v), symmetric=True)

    found = stop_gradient(solution)
    return jax.lax.custom_root(equations, found, lambda _, found: found, tangent_solve)


def _scale_rows(x: Table, y: Targets, weight: Weight | None) -> tuple[Table, Targets]:
    """A and b."""
    if weight is None:
        return x, y
    scale = _square_root(weight)
    return x * scale[:, None], y * scale[None]


def _square_root(weight: Weight) -> Weight:
    """Its slope at zero is zero, and not NaN. A negative weight still gives NaN."""
    return jnp.where(weight == 0, 0, jnp.sqrt(jnp.where(weight == 0, 1, weight)))


def _term_of_weightless_rows(x: Table, y: Targets, weight: Weight, coef: Coef) -> Coef:
    """What the rows of zero weight add to the features' equations: Σ weightᵢ · residualᵢ · xᵢ.

    It is zero, but it has the derivative in those weights that √weight cannot carry.
    """
    zeros = jnp.where(weight == 0, weight, 0)
    return matmul((y - matmul(coef, x.T)) * zeros[None], x)


def _with_constant_column(x: Table, weight: Weight | None) -> Float[Array, "rows wider"]:
    """Centred rows sum to zero, so AAᵀ is singular, and a small l2 would call for the SVD.

    A constant column, as large as x's entries, fills the missing direction. Its coefficient is
    zero because y is centred too, so it changes no other.
    """
    size = abs(x).mean() if weight is None else weighted_mean(abs(x), weight).mean()
    return jnp.pad(x, ((0, 0), (0, 1)), constant_values=stop_gradient(size))


def _factorise(a: Table, l2: Array, dual: bool) -> Factors:
    """Cholesky's factors if they can be trusted, and otherwise the SVD's.

    Under `vmap`, `lax.cond` computes both of its sides. A loop that runs at most once is a branch
    that stays one: the SVD runs only if some member of the batch needs it.
    """
    a, l2 = stop_gradient((a, l2))
    by_svd = _svd_of_rows if dual else _svd_of_columns

    def redo(last: Attempt) -> Attempt:
        # XLA moves work that ignores the state out of a loop, where it would always run.
        return Attempt(by_svd(jnp.where(last.too_rough, a, 0), l2), jnp.bool_(False))

    first_try = _cholesky(a if dual else a.T, l2)
    return jax.lax.while_loop(lambda last: last.too_rough, redo, first_try).factors


def _cholesky(b: Float[Array, "short long"], l2: Array) -> Attempt:
    """The factors, and whether they are too rough for one step of refinement to make up for.

    Forming the Gram matrix squares the condition number. A solve is then wrong by about eps times
    the sum of the variance inflation factors, gramᵢᵢ · (gram⁻¹)ᵢᵢ. If the factorisation breaks
    down, that sum is NaN and fails the test too.
    """
    limits, identity = jnp.finfo(b.dtype), jnp.eye(len(b), dtype=b.dtype)
    gram = matmul(b, b.T) + identity * jnp.where(l2 < 0, jnp.nan, l2).reshape(1, -1)
    lower = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
    root = jax.lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
    diagonal = jnp.diag(gram) + b.shape[1] * limits.tiny / limits.eps  # products may underflow
    accurate = (root**2 * diagonal[None]).sum() < MOST_INFLATION
    no_null_space = 0 * root  # one kernel fewer to compile than `zeros_like`
    return Attempt(Factors(root, matmul(root, b), no_null_space), ~accurate)


def _svd_of_columns(a: Table, l2: Float[Array, " features"]) -> Factors:
    """The primal form's factors. The penalty is one more row for each feature."""
    rows, features = a.shape
    stacked = jnp.concatenate([a, jnp.diag(jnp.sqrt(l2))])
    noise = rank_noise(float(jnp.finfo(a.dtype).eps), rows, features)
    u, gain, v, shrink = unit_svd(jnp, stacked, noise)
    directions, is_null = v * shrink[:, None], gain == 0

    # The null directions come last, so in reverse order a QR makes them orthonormal.
    q = jnp.linalg.qr(directions[:, ::-1])[0]
    null = jnp.where(is_null[::-1, None], q.T, 0)
    # A solution with no part in the null space is the shortest.
    root = directions.T * gain[:, None]
    root = root - _project(root, null)
    root = jnp.where(abs(stacked).max(0)[None] == 0, 0, root)  # an empty column gets exactly 0
    return Factors(root, jnp.where(is_null[None], 0, u[:rows]).T, null)


def _svd_of_rows(a: Table, l2: Float[Array, ""]) -> Factors:
    """The dual form's factors. One penalty adds l2 to every squared singular value."""
    v, values, ut = jnp.linalg.svd(a.T, full_matrices=False)
    # Rounding leaves dependent rows a tiny singular value, which a small l2 would magnify.
    noise = len(a) * jnp.finfo(a.dtype).eps * values[0]
    is_null = (values <= noise)[:, None]
    gain = jnp.where(is_null, 0, 1 / jnp.hypot(values[:, None], jnp.sqrt(l2)))
    return Factors(ut * gain, v.T * (values[:, None] * gain), jnp.where(is_null, ut, 0))


def _stay_shortest(coef: Coef, a: Table, factors: Factors) -> Coef:
    """Return `coef`, with the derivative that keeps it the shortest of many optima.

    The shortest optimum lies in the span of A's rows. The factors hold that span as it is, but a
    change dA tilts it into the null space, by A⁺ · dA · null (Golub and Pereyra, 1973). This
    projects on the tilted span, by a series that is exact for first and second derivatives.
    """
    change = matmul(factors.root.T, matmul(factors.basis, _variation(a)))
    tilt = _project(change - matmul(change, change), factors.null)
    moved = matmul(coef, tilt)
    return coef + moved - matmul(moved, tilt.T)


def _mix_dependent_rows(
    x: Table, y: Targets, weight: Weight | None, factors: Factors, l2: Float[Array, ""]
) -> tuple[Table, Targets]:
    """Return A and b, with derivatives that hold for dependent rows when l2 is zero.

    The factors solve the rows' equations within the span of A's columns. A change dA tilts that
    span just as in `_stay_shortest`, and a row that gains weight joins it. Mixing a little of the
    unmet equations into the others follows both, exactly for first and second derivatives.
    """
    weight = jnp.ones(len(x), x.dtype) if weight is None else weight
    scale = _square_root(weight)
    pseudo_inverse = jnp.where(l2 == 0, matmul(factors.root.T, factors.basis), 0)
    change = matmul(pseudo_inverse, _variation(x * scale[:, None]).T)
    tilt = _project(change, factors.null) * scale[None]
    tilt += matmul(pseudo_inverse, x.T * jnp.where(weight == 0, weight, 0)[None])
    mixing = jnp.diag(scale) + tilt - matmul(change, tilt)
    return matmul(mixing, x), matmul(y, mixing.T)


def _project(
    vectors: Float[Array, "count short"], onto: Float[Array, "short short"]
) -> Float[Array, "count short"]:
    """The part of each vector that lies in the span of some orthonormal rows."""
    return matmul(matmul(onto, vectors.T).T, onto)


def _variation(value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Zero, with the derivatives of `value`."""
    return value - stop_gradient(value)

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

# A solve by Cholesky's factors has a relative error of about eps times the *inflation*, which is
# the sum of the variance inflation factors, Σ gramᵢᵢ · (gram⁻¹)ᵢᵢ. Above this limit the SVD runs.
# Refinement squares the error, so it makes up for an inflation of 1/√eps, about 3000 in float32.
# Float64 has the same limit, because where rows are dependent refinement wins no digits back.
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


@partial(jax.jit, static_argnames=("has_intercept", "penalised"))
def _ridge(
    x: Table,
    y: Float[Array, "rows *outputs"],
    weight: Weight | None,
    l2: Float[Array, "..."],
    has_intercept: bool,
    penalised: bool,
) -> Solution:
    rows, features = x.shape
    outputs = y.shape[1:]
    y = y.reshape(rows, -1)
    if has_intercept:
        x, x_mean = _centre(x, weight)
        y, y_mean = _centre(y, weight)

    def solve(y: Targets, l2: Float[Array, "*features"]) -> Coef:
        if features > rows and l2.ndim == 0:
            return _dual_form(x, y, weight, l2, has_intercept, penalised)
        return _primal_form(x, y, weight, jnp.broadcast_to(l2, features))

    if l2.ndim == 2:
        # Each target needs factors of its own. They are made in turn, not side by side.
        coef = jax.lax.map(lambda each: solve(*each)[0], (y.T[:, None], l2[:, 0]))
    else:
        coef = solve(y.T, l2)

    intercept = y_mean - matmul(coef, x_mean) if has_intercept else jnp.zeros_like(y[0])
    finite = jnp.isfinite(coef).all() & jnp.isfinite(intercept).all()
    status = jnp.where(finite, Status.CONVERGED.value, Status.NOT_FINITE.value)
    return coef.reshape(*outputs, features), intercept.reshape(outputs), Info(status)


def _centre(x: Table, weight: Weight | None) -> tuple[Table, Float[Array, " features"]]:
    """`centre`, which need not search for the heaviest row if there are no weights."""
    if weight is not None:
        return centre(x, weight)
    origin = stop_gradient(x[:1])
    shift = (x - origin).mean(0, keepdims=True)
    return x - origin - shift, (origin + shift)[0]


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

    Where rows are dependent, no coefficients can meet the part of b in the null space of Aᵀ. That
    part is `unmet`, and it adds unmet / l2 to the dual, which would drown the rest in rounding
    error. So the unknown `dual` leaves it out. With dA for a change of A, the equations are

        (A + dA) · coef + l2 · dual = b - unmet
        Aᵀ · dual + dAᵀ · whole_dual - coef = 0,    where whole_dual = dual + unmet / l2,

    since Aᵀ · unmet is zero. If l2 is zero, the terms that divide by it are dropped, and
    `_mix_dependent_rows` supplies their derivatives. `penalised` says that l2 is known to be
    positive, so that function can be left out of the program.
    """
    features = x.shape[1]
    if centred:
        x = _with_constant_column(x, weight)
    a, b = _scale_rows(x, y, weight)
    factors = _factorise(a, l2, dual=True)
    if not penalised:
        a, b = _mix_dependent_rows(x, y, weight, factors, l2)
    unmet = stop_gradient(_project(b, factors.null))
    over_l2 = divide(1.0, l2)  # which is 0 if l2 is 0

    def equations(unknowns: Pair) -> Pair:
        dual, coef = unknowns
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


def _cholesky(matrix: Float[Array, "short long"], l2: Array) -> Attempt:
    """The factors of matrix · matrixᵀ + l2, and whether they are too rough; see `MOST_INFLATION`.

    Forming that Gram matrix squares the condition number. If the factorisation breaks down, the
    inflation is NaN and fails the test too.
    """
    limits = jnp.finfo(matrix.dtype)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    gram = matmul(matrix, matrix.T) + identity * jnp.where(l2 < 0, jnp.nan, l2).reshape(1, -1)
    lower = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
    root = jax.lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
    diagonal = jnp.diag(gram) + matrix.shape[1] * limits.tiny / limits.eps  # in case of underflow
    inflation = (root**2 * diagonal[None]).sum()
    accurate = inflation < MOST_INFLATION
    no_null_space = 0 * root  # one kernel fewer to compile than `zeros_like`
    return Attempt(Factors(root, matmul(root, matrix), no_null_space), ~accurate)


def _svd_of_columns(a: Table, l2: Float[Array, " features"]) -> Factors:
    """The primal form's factors. The penalty is one more row for each feature."""
    rows, features = a.shape
    stacked = jnp.concatenate([a, jnp.diag(jnp.sqrt(l2))])
    noise = rank_noise(float(jnp.finfo(a.dtype).eps), rows, features)
    # stacked · diag(column_scale) has unit columns, and equals u · diag(singular values) · vᵀ.
    u, inverse_singular, v, column_scale = unit_svd(jnp, stacked, noise)
    directions = v * column_scale[:, None]
    is_null = inverse_singular == 0  # which marks a singular value that is only rounding error

    # The null directions come last, so in reverse order a QR makes them orthonormal.
    orthonormal = jnp.linalg.qr(directions[:, ::-1])[0]
    null = jnp.where(is_null[::-1, None], orthonormal.T, 0)
    # A solution with no part in the null space is the shortest.
    root = directions.T * inverse_singular[:, None]
    root = root - _project(root, null)
    root = jnp.where(abs(stacked).max(0)[None] == 0, 0, root)  # an empty column gets exactly 0
    return Factors(root, jnp.where(is_null[None], 0, u[:rows]).T, null)


def _svd_of_rows(a: Table, l2: Float[Array, ""]) -> Factors:
    """The dual form's factors. One penalty adds l2 to every squared singular value."""
    v, values, ut = jnp.linalg.svd(a.T, full_matrices=False)
    # Rounding leaves dependent rows a tiny singular value, which a small l2 would magnify.
    noise = len(a) * jnp.finfo(a.dtype).eps * values[0]
    is_null = (values <= noise)[:, None]
    inverse_singular = jnp.where(is_null, 0, 1 / jnp.hypot(values[:, None], jnp.sqrt(l2)))
    root = ut * inverse_singular
    basis = v.T * (values[:, None] * inverse_singular)
    return Factors(root, basis, jnp.where(is_null, ut, 0))


def _stay_shortest(coef: Coef, a: Table, factors: Factors) -> Coef:
    """Return `coef`, with the derivative that keeps it the shortest of many optima.

    The shortest optimum lies in the span of A's rows, and the factors hold that span fixed. Let P
    project on it, and N = I - P on the null space. After a change dA that keeps the rank, the span
    is that of the rows of P + T (compare Golub and Pereyra, 1973). To second order in dA,

        change:  C = A⁺ · dA
        tilt:    T = (I + C)⁻¹ · C · N  =  (C - C²) · N
        the projector on the new span   =  P + T + Tᵀ - T · Tᵀ + Tᵀ · T.

    Since coef · N is zero, projecting coef gives coef + coef · T - coef · T · Tᵀ. The values of dA,
    C and T are all zero: they only carry derivatives, of which the first and second are exact.
    """
    change = matmul(factors.root.T, matmul(factors.basis, _variation(a)))
    tilt = _project(change - matmul(change, change), factors.null)
    moved = matmul(coef, tilt)
    return coef + moved - matmul(moved, tilt.T)


def _mix_dependent_rows(
    x: Table, y: Targets, weight: Weight | None, factors: Factors, l2: Float[Array, ""]
) -> tuple[Table, Targets]:
    """Return A and b, with derivatives that hold for dependent rows when l2 is zero.

    With S = diag(√weight) and e = x · coef - y, the factors solve P · S · e = 0, where P projects
    on the span of A's columns, and N = I - P. But after a change dA, the optimum satisfies
    (A + dA)ᵀ · S · e + xᵀ · W₀ · e = 0, where the diagonal W₀ holds the weights that were zero.
    Multiplied by (I + C)⁻¹ · A⁺ᵀ, that is P · M · e = 0, where to second order

        change:  C = A⁺ᵀ · dAᵀ
        tilt:    T = C · N · S + A⁺ᵀ · xᵀ · W₀
        mixing:  M = S + (I + C)⁻¹ · T  =  S + T - C · T.

    So this returns M · x and M · y. The values of C and T are zero: they only carry derivatives,
    of which the first and second are exact. If l2 is positive, M is just S.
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
    """The dA of the equations above: its value is zero, and its derivatives are `value`'s."""
    return value - stop_gradient(value)

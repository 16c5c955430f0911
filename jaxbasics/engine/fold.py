"""One fold, as the solvers see it: a design and targets to train on, and others to score on."""

import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse

from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.data.memory import require_memory
from jaxbasics.engine.columns import Columns, learn_columns
from jaxbasics.engine.design import Design
from jaxbasics.engine.passes import Passes
from jaxbasics.engine.resources import Resources
from jaxbasics.features.batching import split_steps
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.compiler import compiled, fetch
from jaxbasics.runtime.memory import device_memory
from jaxbasics.runtime.placement import Placement
from jaxbasics.runtime.precision import resolve_dtype

Theta = Float[np.ndarray, "*lanes width"]

_compiling = threading.Lock()  # or each fold's thread would compile the same steps

MOST_DENSIFIED = 2**20  # cells of a sparse table


class Table(NamedTuple):
    """All the rows, with one fold's weights."""

    x: Any  # dense, on disk or sparse
    y: Float[np.ndarray, "copies outputs rows"]  # each copy is a problem of its own
    train: Float[np.ndarray, " rows"]
    test: Float[np.ndarray, " rows"] | None = None


class Part(NamedTuple):
    """The rows that have weight on one side of a fold."""

    design: Callable[[Any], Design]  # of a dtype
    y: Float[np.ndarray, "copies outputs rows"]
    weight: Float[np.ndarray, " rows"]
    intercept: bool
    is_sparse: bool
    tile_rows: int
    resources: Resources

    def passes(self, settings: Any, dtype: Any, lanes: int = 1) -> Passes:
        return Passes(settings, self.y, self.weight, dtype, self.tile_rows, self.resources, lanes)

    def mean(self) -> Float[np.ndarray, "copies outputs"]:
        total = self.resources.total
        origin = self.resources.agreed(self.y[..., 0])  # so that a constant is its own mean
        return origin + total([(self.y - origin[..., None]) @ self.weight]) / self.mass

    @property
    def mass(self) -> float:
        return float(self.resources.total([self.weight.sum()]))


class Fold(NamedTuple):
    train: Part
    test: Part | None
    columns: Columns
    step_params: tuple[Params, ...]
    step_status: int
    basis: Float[np.ndarray, "features+1 width"] | None = None  # if the design is rotated
    stand_ins: tuple[Part, Part] | None = None  # a few rows with the two sides' moments

    @property
    def width(self) -> int:
        return len(self.columns.shift) + 1 if self.basis is None else self.basis.shape[1]

    def to_params(self, theta: Theta) -> Theta:
        """The coefficients and intercept that the last step keeps."""
        theta = np.array(theta, float) if self.basis is None else theta @ self.basis.T
        theta[..., -1] += theta[..., :-1] @ self.columns.shift
        return theta

    def from_params(self, params: Theta) -> Theta:
        theta = np.array(params, float)
        theta[..., -1] -= theta[..., :-1] @ self.columns.shift
        return theta if self.basis is None else theta @ self.basis


def prepare(
    model: Estimator, table: Table, seed: int, resources: Resources, stand_ins: Table | None = None
) -> Fold:
    """Fit the steps before the linear model on the training rows."""
    *steps, last = steps_of(model)
    applied, implied = split_steps(tuple(steps))
    params, status = (), 0
    if applied:
        features, params, status = _transform(applied, table, seed, resources)
        table = table._replace(x=features)
    x, _, weight, _ = stand_ins or table
    rows = np.flatnonzero(weight)
    # The stand-ins are those of all hosts' rows already.
    own = dataclasses.replace(resources, placement=Placement()) if stand_ins else resources
    columns = learn_columns(implied, last.intercept, x, rows, weight[rows], own)  # type: ignore[attr-defined]
    train, test = _parts(table, columns, resources)
    small: Any = stand_ins and _parts(stand_ins, columns, own)
    return Fold(train, test, columns, (*params, *columns.params), status, None, small)


def in_row_space(fold: Fold) -> Fold:
    """Rotated into the span of the training rows, where the optimum of one L2 penalty lies."""
    rows, features = len(fold.train.weight), fold.width - 1
    too_large = fold.train.is_sparse and rows * features > MOST_DENSIFIED
    if features <= rows or too_large or fold.train.resources.is_shared:
        return fold
    x = np.concatenate([block[:, :-1] for _, block in fold.train.design(np.float64).blocks()])
    if not np.isfinite(np.vdot(x, x)):
        return fold
    squares, turn = np.linalg.eigh(x @ x.T)
    if squares[0] > 1e-5 * squares[-1]:
        span = x.T @ (turn / np.sqrt(squares))
    else:  # slower, but it keeps the digits that squaring loses
        span, values, _ = np.linalg.svd(x.T, full_matrices=False)
        span = span[:, values > rows * np.finfo(float).eps * values[0]]
    basis = np.zeros((features + 1, span.shape[1] + 1))
    basis[:-1, :-1], basis[-1, -1] = span, 1

    def rotated(part: Part) -> Part:
        exact = part.design(np.float64).rotated(basis)

        def design(dtype: Any) -> Design:
            def read(rows: slice) -> np.ndarray:
                return exact.block(rows).astype(dtype, copy=False)

            return Design(read, exact.shape, dtype, part.tile_rows, part.resources)

        return part._replace(design=functools.cache(design))

    return fold._replace(
        train=rotated(fold.train), test=fold.test and rotated(fold.test), basis=basis
    )


def _parts(table: Table, columns: Columns, resources: Resources) -> tuple[Part, Part | None]:
    # Both sides share a size, and so the programs.
    widest = max(table.y.shape[1] * 8, 1 if sparse.issparse(table.x) else table.x.shape[1])
    size = resources.tile_rows(int(np.count_nonzero(table.train)), widest)

    def part(weight: np.ndarray) -> Part:
        rows = np.flatnonzero(weight)
        design = functools.cache(
            lambda dtype: columns.design(table.x, rows, dtype, size, resources)
        )
        return Part(
            lambda dtype: design(np.dtype(dtype)),
            table.y.take(rows, -1),
            weight[rows],
            columns.intercept,
            sparse.issparse(table.x),
            size,
            resources,
        )

    return part(table.train), None if table.test is None else part(table.test)


def _transform(
    steps: tuple[Estimator, ...], table: Table, seed: int, resources: Resources
) -> tuple[np.ndarray, tuple[Params, ...], int]:
    """One program serves every fold and the refit. Its rows are padded to one of a few sizes."""
    dtype, rows = resolve_dtype(None, np.float64), len(table.train)
    index = np.arange(rows + -rows % (1 << max(rows.bit_length() - 4, 5)))
    y = table.y.reshape(-1, rows).T
    padded = Rows(
        table.x.take(index, 0, mode="clip").astype(dtype, copy=False),
        (y[:, 0] if y.shape[1] == 1 else y).take(index, 0, mode="clip").astype(dtype),
        (table.train.take(index, mode="clip") * (index < rows)).astype(dtype),
    )
    # The last step is only a placeholder, so that its settings are in no program.
    pipeline = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), Pipeline(*steps, Estimator()))
    arguments = (pipeline, padded, np.uint32(seed))
    with resources.scope(dtype, 0):
        with _compiling:
            program = compiled(_features, arguments, quickly=True)
        remedy = "Use fewer rows or features."
        require_memory(program.memory, device_memory(), "The fit", "exists", remedy)
        features, params, status = fetch(program.run(arguments), resources.stop)
    return features[:rows], params, int(status)


def _features(arguments: tuple[Pipeline, Rows, Array]) -> tuple[Array, Params, Array]:
    pipeline, (x, y, weight), seed = arguments
    # Zero weight would not cancel a held-out row that overflows.
    seen = jnp.where(weight.reshape(-1, *[1] * (x.ndim - 1)) > 0, x, x[weight.argmax()][None])
    params, status, _ = pipeline._solve_transforms(Rows(seen, y, weight), jax.random.key(seed))
    return pipeline._features(params, x), params, status

"""What each training row does: its own gradient, and its influence on held-out rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.data.checks import check_seed
from jaxbasics.data.dataset import read_dataset
from jaxbasics.data.inputs import as_numbers, check_finite
from jaxbasics.data.labels import as_targets
from jaxbasics.gradients.curvature import dense_hessian
from jaxbasics.gradients.flat import Flat, flattened, widen
from jaxbasics.numerics.arrays import Rows
from jaxbasics.results.fitted import Fitted
from jaxbasics.runtime.compiler import outermost_jit
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.search.linear import LinearWork
from jaxbasics.search.single import fit_dataset

Loss = Callable[..., Any]  # (params, x, y) to one value a row, or to their mean


def per_example(loss: Loss, params: Params, *data: Any) -> Params:
    """The gradient of `loss(params, *data)` on each row alone: params with a first axis of rows.

    `loss` takes a batch, and returns one value a row or their mean. Leave any penalty out of it.

    >>> per_example(lambda w, x: x @ w, np.zeros(2), np.array([[1.0, 2.0], [3.0, 4.0]]))
    array([[1., 2.],
           [3., 4.]])
    """
    with flattened(loss, params, data) as (flat, vector):
        _count_rows(flat.data)
        return flat.unflatten(np.asarray(_row_gradients(flat, vector)))


def influence(
    model: Estimator | Loss,
    X: Any,
    y: Any,
    X_test: Any,
    y_test: Any,
    *,
    params: Params = None,
    l2: float = 0.0,
    weight: Any = None,
    seed: int = 0,
) -> Float[np.ndarray, " rows"]:
    """For each training row, how much the mean test loss would rise if it were left out.

    Rows that hurt, such as those with wrong labels, are the most negative. This is the first-order
    estimate, -weight · ∂loss/∂weight, which one backward pass gives for all the rows at once.

    `model` is an estimator, which is fitted here. Or it is a function `loss(params, x, y)` as for
    `per_example`, with the `params` that minimise its sum over the rows + l2/2 · |params|².
    """
    if not isinstance(model, Estimator):
        if params is None or weight is not None or not l2 >= 0:
            raise ValueError("A function needs its fitted params, l2 of 0 or more, and no weight.")
        return _influence_at(model, params, (X, y), (X_test, y_test), l2)
    if params is not None or l2:
        raise ValueError("params and l2 are for a function. An estimator has its own penalty.")

    model, train = read_dataset(model, X, y, weight=weight)
    fitted = Fitted(**vars(fit_dataset(model, LinearWork(train, seed))))
    x_test = fitted._read(X_test)
    test = (x_test, _read_targets(fitted, y_test, len(x_test), train.y), np.ones(len(x_test)))
    model, rows, test = jax.tree.map(
        partial(np.asarray, dtype=fitted.dtype), (model, (train.x, train.y, train.weight), test)
    )
    with precision_scope(fitted.dtype):
        slope = _weight_gradient(model, Rows._make(rows), Rows._make(test), check_seed(seed))
        slope = np.asarray(slope, float)
    if not np.isfinite(slope).all() or not slope.any():
        raise ValueError(
            f"The test loss of {model!r} has no usable derivative in the rows' weights. Influence "
            "needs a smooth fit with one optimum: scale the features, and set l2 above zero."
        )
    return -train.weight * slope


@outermost_jit
def _weight_gradient(model: Estimator, train: Rows, test: Rows, seed: Array) -> Array:
    def test_loss(weight: Array) -> Array:
        params, _ = model.solve(train.x, train.y, weight=weight, key=jax.random.key(seed))
        return model._held_out_loss(params, test).mean()

    return jax.grad(test_loss)(train.weight)


def _influence_at(loss: Loss, params: Params, train: Any, test: Any, l2: float) -> np.ndarray:
    """The same by hand: leaving a row out moves the optimum by H⁻¹ · that row's gradient."""

    def mean(params: Params, *data: Any) -> Array:
        return jnp.mean(loss(params, *data))

    with flattened(mean, params, train) as (flat, vector):
        rows = _count_rows(flat.data)
        on_test = Flat(mean, flat.layout, widen(test, vector.dtype))
        _count_rows(on_test.data)
        curvature = rows * dense_hessian(flat, vector) + l2 * np.eye(len(vector))
        gradients = np.asarray(_row_gradients(flat, vector))
        target = np.asarray(outermost_jit(jax.grad(Flat.__call__, 1))(on_test, vector))

    # Scaled to a unit diagonal, so that the parameters' units do not decide what counts as flat.
    scale = np.abs(np.diag(curvature)) ** 0.5 + (np.diag(curvature) == 0)
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    noise = len(vector) * np.finfo(vector.dtype).eps * 16 * values[-1]
    if values[0] < -noise:
        raise ValueError(
            "These params are not at a minimum: the cost curves downward in some direction. "
            "Train for longer, or raise l2, which damps such directions."
        )
    basis = vectors[:, values > noise] / scale[:, None]
    return gradients @ (basis @ (target @ basis / values[values > noise]))


@outermost_jit
def _row_gradients(flat: Flat, vector: Array) -> Float[Array, "rows size"]:
    def loss(vector: Array, row: Any) -> Array:
        batch = jax.tree.map(lambda part: part[None], row)
        return jnp.sum(flat.cost(flat.unflatten(vector), *batch))

    return jax.vmap(jax.grad(loss), (None, 0))(vector, flat.data)


def _count_rows(data: Any) -> int:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(data)]
    if len({shape[:1] for shape in shapes}) != 1 or not any(shapes[0][:1]):
        raise ValueError(f"The data has shapes {shapes}. Give arrays with one number of rows.")
    return shapes[0][0]


def _read_targets(fitted: Fitted, y: Any, rows: int, like: np.ndarray | None) -> Any:
    """The test targets, coded as the training ones were."""
    if like is None:
        return None
    if fitted.classes is None:
        targets = as_numbers(y, "y_test")
        check_finite(targets, "y_test")
    else:
        code = {label: index for index, label in enumerate(fitted.classes.tolist())}
        labels = np.ravel(y).tolist()
        if unknown := [label for label in dict.fromkeys(labels) if label not in code]:
            raise ValueError(f"y_test has labels that y lacks: {unknown[:10]}. Drop those rows.")
        targets = as_targets(np.array([code[label] for label in labels], int), len(code))
    if targets.shape[:1] != (rows,) or targets.size != rows * like[0].size:
        raise ValueError(f"X_test has {rows} rows, but y_test has shape {np.shape(y)}.")
    return targets.reshape(rows, *like.shape[1:])

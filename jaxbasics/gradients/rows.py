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
from jaxbasics.data.labels import SoftLabels, as_targets
from jaxbasics.data.targets import read_multilabel, read_shares
from jaxbasics.gradients.curvature import dense_hessian
from jaxbasics.gradients.flat import Flat, flattened, widen
from jaxbasics.numerics.arrays import Rows
from jaxbasics.results.fitted import Fitted
from jaxbasics.runtime.compiler import outermost_jit
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.search.linear.work import LinearWork
from jaxbasics.search.single import fit_dataset

Loss = Callable[..., Any]  # (params, x, y) to one value a row, or to their mean

ROUNDING_MARGIN = 16  # a curvature within this many times its rounding error counts as flat


def per_example(loss: Loss, params: Params, *data: Any) -> Params:
    """The gradient of `loss(params, *data)` on each row alone, by `vmap` of `grad`.

    Args:
        loss: Takes a batch, and returns one value a row or their mean. Leave any penalty out of it.
        params: Any pytree of arrays.
        *data: Arrays that all have the same number of rows.

    Returns:
        A pytree like `params`, in which each leaf has a first axis of rows.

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

    This is the influence function (Koh and Liang, 2017): the first-order estimate
    -weight · ∂loss/∂weight, which one backward pass gives for all the rows at once.

    Args:
        model: An estimator, which is fitted here; or `loss(params, x, y)` as for `per_example`.
        X, y: The training rows and their targets.
        X_test, y_test: The rows and targets on which the loss is measured.
        params: For a function, the params that minimise its sum over the rows + l2/2 · |params|².
        l2: For a function, that penalty.
        weight: For an estimator, the weight of each training row.
        seed: For an estimator, the seed of its fit.

    Returns:
        A number for each training row. Rows that hurt, as wrong labels do, are the most negative.

    Here the model is the mean of y, and the last row draws it away from the test target of 1:

    >>> def loss(mean, x, y):
    ...     return (mean - y) ** 2 / 2
    >>> x, y = np.zeros(3), np.array([1.0, 1.0, 10.0])
    >>> influence(loss, x, y, x[:1], y[:1], params=y.mean()).round(2)
    array([ 3.,  3., -6.])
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
    test_targets = _read_targets(fitted, y_test, len(x_test), train.y)
    test = (x_test, test_targets, np.ones(len(x_test)))
    model, rows, test = jax.tree.map(
        partial(np.asarray, dtype=fitted.dtype),
        (fitted.model, (train.x, train.y, train.weight), test),
    )
    with precision_scope(fitted.dtype):
        slope = _weight_gradient(model, Rows(*rows), Rows(*test), check_seed(seed))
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
        test_gradient = np.asarray(outermost_jit(jax.grad(Flat.__call__, 1))(on_test, vector))

    # Scaled to a unit diagonal, so that the parameters' units do not decide what counts as flat.
    diagonal = np.diag(curvature)
    scale = np.where(diagonal == 0, 1, np.abs(diagonal) ** 0.5)
    values, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    noise = len(vector) * np.finfo(vector.dtype).eps * ROUNDING_MARGIN * values[-1]
    if values[0] < -noise:
        raise ValueError(
            "These params are not at a minimum: the cost curves downward in some direction. "
            "Train for longer, or raise l2, which damps such directions."
        )
    # The pseudo-inverse of the Hessian, which leaves the flat directions out.
    is_curved = values > noise
    basis = vectors[:, is_curved] / scale[:, None]
    return gradients @ (basis @ (test_gradient @ basis / values[is_curved]))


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
    if fitted.model.task == "multilabel":
        targets = read_multilabel(y)
    elif fitted.classes is not None and isinstance(y, SoftLabels):
        targets = read_shares(y, fitted.classes)
    elif fitted.classes is None:
        targets = as_numbers(y, "y_test")
        check_finite(targets, "y_test")
    else:
        code = {label: index for index, label in enumerate(fitted.classes.tolist())}
        labels = np.ravel(y).tolist()
        unknown = [label for label in dict.fromkeys(labels) if label not in code]
        if unknown:
            raise ValueError(f"y_test has labels that y lacks: {unknown[:10]}. Drop those rows.")
        targets = as_targets(np.array([code[label] for label in labels], int), len(code))
    if targets.shape[:1] != (rows,) or targets.size != rows * like[0].size:
        raise ValueError(f"X_test has {rows} rows, but y_test has shape {targets.shape}.")
    return targets.reshape(rows, *like.shape[1:])

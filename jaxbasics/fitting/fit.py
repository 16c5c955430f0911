"""The verb `fit`."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxbasics.arrays import Rows
from jaxbasics.estimator import Estimator, Info, Params, checked_status
from jaxbasics.fitting.checks import check_rows, check_seed, trouble, warn
from jaxbasics.fitting.dataset import ClassWeight, Dataset, read_dataset
from jaxbasics.fitting.fitted import Fitted
from jaxbasics.fitting.precision import precision_scope, resolve_dtype


def fit(
    model: Estimator,
    X: Any,
    y: Any = None,
    *,
    weight: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
) -> Fitted:
    """Fit one model to arrays or a frame, in float64 unless `dtype` says otherwise.

    A row's `weight` acts as that many copies of it. `class_weight` is "balanced" or a dict by
    label. `positive` names the class, of two, that counts as 1; by default the last when sorted.

    >>> import jaxbasics as jb
    >>> jb.fit(jb.LinearRegression(), [[0], [1], [2]], [1, 3, 5]).predict([[10]]).round(6)
    array([21.])
    """
    model, dataset = read_dataset(
        model, X, y, weight=weight, class_weight=class_weight, positive=positive
    )
    return fit_dataset(model, dataset, seed=seed, dtype=dtype)


def fit_dataset(model: Estimator, dataset: Dataset, *, seed: int = 0, dtype: Any = None) -> Fitted:
    dtype = resolve_dtype(dtype, model._fit_dtype)
    rows = Rows(dataset.x, dataset.y, dataset.training_weight())
    check_rows(model, np.count_nonzero(rows.weight), "the data")
    with precision_scope(dtype):
        arguments = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), (model, rows))
        params, info, facts = jax.device_get(solve(*arguments, check_seed(seed)))
    for message in trouble(model, info.status):
        warn(message)
    return Fitted(
        model=model,
        params=params,
        info=info,
        facts=facts,
        input_shape=dataset.x.shape[1:],
        dtype=dtype,
        classes=dataset.classes,
        schema=dataset.schema,
    )


@jax.jit
def solve(model: Estimator, rows: Rows, seed: Array) -> tuple[Params, Info, dict[str, Array]]:
    params, info = model.solve(rows.x, rows.y, weight=rows.weight, key=jax.random.key(seed))
    return params, info._replace(status=checked_status(params, info)), model._facts(params, rows)

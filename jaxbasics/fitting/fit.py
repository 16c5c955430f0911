"""The verb `fit`."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxbasics.arrays import Rows
from jaxbasics.estimator import Estimator, Info, Params, Status, checked_status
from jaxbasics.fitting.checks import check_rows, check_seed, trouble, warn
from jaxbasics.fitting.compiler import compiled
from jaxbasics.fitting.dataset import ClassWeight, Dataset, read_dataset
from jaxbasics.fitting.fitted import Fitted
from jaxbasics.fitting.memory import device_memory, require_memory
from jaxbasics.fitting.placement import Placement
from jaxbasics.fitting.precision import precision_scope, resolve_dtype
from jaxbasics.fitting.words import fit_words
from jaxbasics.models.networks.word2vec import Word2Vec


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
    if isinstance(model, Word2Vec):
        if any(given is not None for given in (y, weight, class_weight, positive)):
            raise ValueError("Word2Vec learns from the text alone: jb.fit(model, text).")
        return fit_words(model, X, seed=seed, dtype=dtype)
    model, dataset = read_dataset(
        model, X, y, weight=weight, class_weight=class_weight, positive=positive
    )
    return fit_dataset(model, dataset, seed=seed, dtype=dtype)


def fit_dataset(
    model: Estimator,
    dataset: Dataset,
    seed: int = 0,
    dtype: Any = None,
    placement: Placement | None = None,
) -> Fitted:
    """Fit on one device, or on all if the placement divides the rows among them."""
    dtype, placement = resolve_dtype(dtype, model._fit_dtype), placement or Placement()
    rows = dataset.training_rows(dtype)
    check_rows(model, placement.pool(np.count_nonzero(rows.weight)).sum(), "the data")
    with_facts = not placement.divides_rows and dataset.class_weight is None
    with precision_scope(dtype):
        rows = _divide(rows, placement) if placement.divides_rows else rows
        for attempt in filter(None, [model._stand_in(), model]):
            small = (jax.tree.map(lambda leaf: np.asarray(leaf, dtype), attempt), check_seed(seed))
            arguments = (*(placement.put(small) if placement.divides_rows else small), rows)
            program = compiled(_solve, arguments, with_facts)
            remedy = "Use fewer rows or features, or a smaller model."
            require_memory(program.memory, device_memory(), "The fit", "exists", remedy)
            params, info, facts = jax.device_get(program.run(arguments))
            if info.status == Status.CONVERGED:
                break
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


def _solve(
    arguments: tuple[Estimator, Array, Rows], with_facts: bool
) -> tuple[Params, Info, dict[str, Array]]:
    model, seed, rows = arguments
    params, info = model.solve(rows.x, rows.y, weight=rows.weight, key=jax.random.key(seed))
    facts = model._facts(params, rows) if with_facts else {}
    return params, info._replace(status=checked_status(params, info)), facts


def _divide(rows: Rows, placement: Placement) -> Rows:
    parts = map(placement.in_shards, map(np.asarray, rows), (None, None, 0))  # no weight on padding
    return Rows(*placement.put(list(map(np.concatenate, parts)), 0, local=True))

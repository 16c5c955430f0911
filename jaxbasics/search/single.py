"""One fit on all the rows."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from jaxbasics.additive.pairs import directly_before_linear
from jaxbasics.core.estimator import Estimator, Info, Params, checked_status
from jaxbasics.data.checks import check_rows, check_seed, check_targets, trouble, warn
from jaxbasics.data.inputs import check_sparse
from jaxbasics.data.memory import require_memory
from jaxbasics.data.names import for_dataset
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.numerics.arrays import Rows
from jaxbasics.runtime.compiler import compiled, fetch
from jaxbasics.runtime.memory import device_memory
from jaxbasics.runtime.placement import Placement
from jaxbasics.runtime.precision import fit_dtype, precision_scope
from jaxbasics.search.linear.column_facts import with_column_facts
from jaxbasics.search.linear.fits import fit_one
from jaxbasics.search.linear.terms import with_overlap
from jaxbasics.search.linear.work import LinearWork
from jaxbasics.storage.learned import Learned


def fit_dataset(model: Estimator, work: LinearWork, key: Any = None) -> Learned:
    """Fit on one device, or on all if the placement divides the rows among them."""
    dataset = work.data
    placement = work.placement
    model = for_dataset(model, dataset)
    check_sparse(model, dataset.x)
    check_targets(model, dataset.y)
    check_seed(work.seed)
    fitted = fit_quietly(model, work, key)
    for message in trouble(model, np.asarray(fitted.info.status)):
        warn(message)
    if directly_before_linear(model):
        return with_overlap(fitted, dataset)
    if placement.divides_rows:
        return fitted
    return with_column_facts(
        fitted, dataset, lambda data: fit_quietly(model, dataclasses.replace(work, data=data), None)
    )


def fit_quietly(model: Estimator, work: LinearWork, key: Any = None) -> Learned:
    """As `fit_dataset`, with no warnings and no facts about the user's columns."""
    dataset = work.data
    placement = work.placement
    is_linear = on_engine(model, placement.rows_elsewhere)
    # The engine solves in float64 even beside a TPU, and narrowing would only lose digits.
    asked = np.float64 if is_linear and work.dtype is None else work.dtype
    dtype = fit_dtype(model, dataset.x, dataset.y, asked, placement.pool)
    check_rows(model, placement.pool(np.count_nonzero(dataset.training_weight())).sum(), "the data")
    with_facts = not placement.divides_rows and dataset.class_weight is None
    if is_linear:
        params, info, facts = fit_one(work, model, key, with_facts)
        params = jax.tree.map(lambda a: np.array(a, dtype if a.dtype.kind == "f" else None), params)
    else:
        rows = dataset.training_rows(dtype)
        params, info, facts = _compiled_fit(model, rows, work.seed, placement, with_facts)
    return Learned(
        model=model,
        params=params,
        info=info,
        facts=facts,
        input_shape=dataset.x.shape[1:],
        dtype=dtype,
        classes=dataset.classes,
        schema=dataset.schema,
        offset_kinds=dataset.offset_kinds,
    )


def _compiled_fit(
    model: Estimator, rows: Rows, seed: int, placement: Placement, with_facts: bool
) -> Any:
    """Compile and run the model's own `solve`, for its params, info and facts."""
    dtype = rows.x.dtype
    with precision_scope(dtype):
        typed_model = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), model)
        model_and_seed = (typed_model, check_seed(seed))
        if placement.divides_rows:
            model_and_seed = placement.put(model_and_seed)
            rows = _divide(rows, placement)
        arguments = (*model_and_seed, rows)
        program = compiled(_solve, arguments, with_facts, quickly=model._traits.compiles_quickly)
        remedy = "Use fewer rows or features, or a smaller model."
        require_memory(program.memory, device_memory(), "The fit", "exists", remedy)
        return fetch(program.run(arguments))


def _solve(
    arguments: tuple[Estimator, Array, Rows], with_facts: bool
) -> tuple[Params, Info, dict[str, Array]]:
    model, seed, rows = arguments
    params, info = model.solve(rows.x, rows.y, key=jax.random.key(seed), **rows.keywords)
    facts = model._facts(params, rows) if with_facts else {}
    return params, info._replace(status=checked_status(params, info)), facts


def _divide(rows: Rows, placement: Placement) -> Rows:
    """Spread the rows over the devices, padded with rows of zero weight."""

    def padded(part: Any, fill: Any = None) -> np.ndarray:
        return np.concatenate(placement.in_shards(np.asarray(part), fill))

    whole = jax.tree.map(padded, rows)._replace(weight=padded(rows.weight, fill=0))
    return placement.put(whole, 0, local=True)

"""A grid of continuous settings as arrays with one entry a candidate, which `vmap` can map over."""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Estimator, Swept

Values = Float[Array, "values ..."]


def stack_candidates(model: Estimator, grid: Any, dtype: Any) -> Swept:
    """Each setting's value in each candidate, in `jb.sweep`'s order. The values may be traced.

    >>> import jaxbasics as jb
    >>> stacked = stack_candidates(jb.LinearRegression(), {"l1": [1, 2], "l2": [3, 4]}, "float32")
    >>> stacked["l1"].tolist(), stacked["l2"].tolist()
    ([1.0, 1.0, 2.0, 2.0], [3.0, 4.0, 3.0, 4.0])
    """
    parts = [_by_path(model, part) for part in _parts(grid)]
    paths = dict.fromkeys(path for part in parts for path in part)
    products = []
    for part in parts:
        left_out = {path: [model._find(path).value] for path in paths if path not in part}
        options = {path: _as_array(path, each, dtype) for path, each in (part | left_out).items()}
        products.append(_product(options))
    return {path: _joined(path, [product[path] for product in products]) for path in paths}


def _parts(grid: Any) -> list[Mapping[str, Any]]:
    """The grid as dicts from a key to its values. In a list of dicts, a lone value is wrapped."""
    if isinstance(grid, Mapping):
        return [grid]
    if isinstance(grid, list | tuple) and grid and all(isinstance(part, Mapping) for part in grid):
        return [_with_lists(part) for part in grid]
    raise ValueError(
        "The grid must be a dict of arrays, such as {'l2': jnp.logspace(-2, 2, 9)}, or a list of "
        "dicts. For the model's default grid, use jb.sweep."
    )


def _with_lists(part: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {key: value if isinstance(value, list) else [value] for key, value in part.items()}


def _by_path(model: Estimator, part: Mapping[str, Any]) -> dict[str, Any]:
    """The same dict, keyed by each setting's full path."""
    found = {}
    for key, values in part.items():
        setting = model._find(key)
        if setting.rule.static:
            raise ValueError(
                f"{key} is not a continuous setting, so vmap cannot vary it. Use jb.sweep, or "
                "call cv_scores for each value with model.replace. For seeds, vmap over key."
            )
        if setting.path in found:
            raise ValueError(f"Two of the grid's keys {list(part)} name the same setting.")
        found[setting.path] = values
    return found


def _as_array(path: str, values: Any, dtype: Any) -> Values:
    refusal = ValueError(
        f"The grid must give {path.rpartition('.')[2]} one or more numbers, or arrays of one "
        f"shape, in a list or an array. It has {values!r}. For other values, use jb.sweep."
    )
    try:
        listed = values if hasattr(values, "shape") else list(values)
        if isinstance(listed, list) and any(value is None for value in listed):
            raise refusal
        array = jnp.asarray(listed, dtype)
    except (TypeError, ValueError):
        raise refusal from None
    if not array.ndim or not len(array):
        raise refusal
    return array


def _product(options: dict[str, Values]) -> Swept:
    """Every combination. As in `itertools.product`, the last setting changes fastest."""
    sizes = [len(values) for values in options.values()]
    places = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    return {path: options[path][place] for path, place in zip(options, places, strict=True)}


def _joined(path: str, parts: list[Values]) -> Values:
    shapes = {part.shape[1:] for part in parts}
    if len(shapes) > 1:
        raise ValueError(
            f"The grid's values of {path.rpartition('.')[2]} have the shapes {sorted(shapes)}. "
            "Give them all one shape, or use jb.sweep."
        )
    return jnp.concatenate(parts)

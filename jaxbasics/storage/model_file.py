"""Save a fitted model as one safetensors file, and load it.

The file holds the parameters as named arrays, but not the tree that they hang on. Tracing `solve`
rebuilds that tree without computing anything, whatever its types, so no class is ever pickled.
"""

import json
from typing import Any

import jax
import numpy as np
import optax

from jaxbasics.core.estimator import Estimator, Info, Params
from jaxbasics.data.checks import check_model
from jaxbasics.data.tables import Schema
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.storage.container import FilePath, Tensors, read_container, write_container
from jaxbasics.storage.learned import Learned
from jaxbasics.storage.recipe import AbsentOptimizer, complete, from_recipe, to_recipe

TRACED_ROWS = 256  # any count will do: it sets the sizes of the leaves at most, not the tree
# The key of a recipe that wraps another. A release that knows no offsets refuses such a recipe,
# where it would ignore a new key of the content, and then predict wrongly.
WITH_OFFSETS = "with_offsets"


def save(fitted: Learned, path: FilePath) -> None:
    recipe, needs = to_recipe(fitted.model)
    if fitted.offset_kinds != _implied_offsets(fitted.schema):
        recipe = {WITH_OFFSETS: fitted.offset_kinds, "model": recipe}
    content = {
        "model": recipe,
        "needs": needs,
        "input_shape": fitted.input_shape,
        "target_shape": _target_shape(fitted),
        "dtype": fitted.dtype.name,
        "classes": None if fitted.classes is None else _labels_to_json(fitted.classes),
        "threshold": fitted.threshold,
        "schema": fitted.schema and fitted.schema.to_json(),
        "metadata": _checked_metadata(fitted.metadata),
    }
    arrays = {"params": fitted.params, "info": fitted.info, "facts": fitted.facts}
    write_container(path, content, _by_name(arrays))


def read(path: FilePath, functions: dict[str, Any]) -> Learned:
    """Load a model file. `functions` are the user's own, by the keywords that the file asks for."""
    content, tensors = read_container(path)
    recipe = content["model"]
    schema = content["schema"] and Schema.from_json(content["schema"])
    offset_kinds = _implied_offsets(schema)
    if WITH_OFFSETS in recipe:
        offset_kinds = tuple(recipe[WITH_OFFSETS])
        recipe = recipe["model"]
    model = from_recipe(recipe, complete(functions, content["needs"], path))
    check_model(model)
    dtype = np.dtype(content["dtype"])
    classes = content["classes"]
    outline = _outline(model, content["input_shape"], content["target_shape"], dtype)
    return Learned(
        model=model,
        params=_fill(outline, tensors, path),
        info=Info(**_under("info", tensors)),
        facts=_under("facts", tensors),
        input_shape=tuple(content["input_shape"]),
        dtype=dtype,
        classes=classes and np.array(classes["values"], classes["dtype"]),
        schema=schema,
        offset_kinds=offset_kinds,
        threshold=content["threshold"],
        metadata=content["metadata"],
    )


def _implied_offsets(schema: Schema | None) -> tuple[str, ...]:
    """The kinds of offset that the schema itself records, so that the recipe need not."""
    return ("exposure",) if schema is not None and schema.exposure is not None else ()


def _by_name(tree: Any) -> dict[str, Any]:
    """Each leaf by its path, as in "params.1.coef"."""
    leaves = jax.tree.leaves_with_path(tree)
    named = {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
    if len(named) < len(leaves):
        raise ValueError("Two parameters share one dotted path. Take the dots out of their keys.")
    return named


def _under(group: str, tensors: Tensors) -> dict[str, Any]:
    """The arrays whose paths begin with this group, by the rest of their paths."""
    prefix = f"{group}."
    return {name.removeprefix(prefix): a for name, a in tensors.items() if name.startswith(prefix)}


def _outline(model: Estimator, inputs: list[int], targets: list[int] | None, dtype: Any) -> Params:
    """The tree that `solve` returns, with shapes for leaves."""
    absent = [s.path for s in model._settings() if isinstance(s.value, AbsentOptimizer)]
    model = model.replace(**dict.fromkeys(absent, optax.sgd))
    rows = max(model._traits.fewest_rows, TRACED_ROWS)
    x, y, weight = (
        None if shape is None else jax.ShapeDtypeStruct((rows, *shape), dtype)
        for shape in (inputs, targets, ())
    )

    def params(model: Estimator, x: Any, y: Any, weight: Any) -> Params:
        return model.solve(x, y, weight=weight, key=jax.random.key(0))[0]

    with precision_scope(dtype):
        model = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), model)
        return jax.eval_shape(params, model, x, y, weight)


def _fill(outline: Params, tensors: Tensors, path: FilePath) -> Params:
    """The outline's tree, with the file's arrays as its leaves."""
    wanted = _by_name({"params": outline})
    saved = {name for name in tensors if name.partition(".")[0] == "params"}
    different = sorted(saved ^ wanted.keys())
    if different:
        raise ValueError(
            f"The parameters in {path} are not those of the model: only one of the two has "
            f"{different[:5]}. Give jb.load the functions and classes that made the file."
        )
    return jax.tree.unflatten(jax.tree.structure(outline), [tensors[name] for name in wanted])


def _target_shape(fitted: Learned) -> tuple[int, ...] | None:
    """One row of y, as the core takes it."""
    if fitted.model.task == "classification" and fitted.classes is not None:
        return () if len(fitted.classes) == 2 else fitted.classes.shape
    if fitted.model.task not in ("regression", "multilabel"):
        return None
    with precision_scope(fitted.dtype):
        x = jax.ShapeDtypeStruct((TRACED_ROWS, *fitted.input_shape), fitted.dtype)
        return jax.eval_shape(lambda p, x: fitted.model._output(p, x), fitted.params, x).shape[1:]


def _labels_to_json(classes: np.ndarray) -> dict[str, Any]:
    if classes.dtype.kind in "biuf":
        return {"dtype": classes.dtype.name, "values": classes.tolist()}
    if classes.dtype.kind in "UT":
        return {"dtype": "str", "values": classes.tolist()}
    if classes.dtype.kind in "MS":  # dates and bytes, which NumPy reads back from their text
        return {"dtype": classes.dtype.str, "values": classes.astype(str).tolist()}
    raise ValueError(
        f"Labels such as {classes[0]!r} cannot be saved. Fit with text or numbers as labels."
    )


def _checked_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(metadata)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"metadata must be JSON: text, numbers, lists and dicts ({error})."
        ) from None
    return metadata

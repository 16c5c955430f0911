"""Settings as JSON, and back.

A recipe holds names, never code. A name is looked up among our own exports, in the tables below, or
in what the caller hands over; nothing else can be reached from a file.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax

import jaxbasics
from jaxbasics import losses
from jaxbasics.core.settings import Settings
from jaxbasics.models.networks.inputs import Inputs
from jaxbasics.penalties import GroupLasso

_OPTIMIZERS = (
    "adabelief adadelta adafactor adagrad adam adamax adamaxw adamw amsgrad lamb lars lbfgs lion "
    "nadam nadamw novograd radam rmsprop rprop sgd sign_sgd yogi"
)

# Files hold these names, so the table may grow but never lose one.
FUNCTIONS: dict[str, Callable] = {
    **{f"losses.{name}": getattr(losses, name) for name in [*losses.__all__, "log_loss"]},
    **{f"optax.{name}": getattr(optax, name) for name in _OPTIMIZERS.split()},
}
CLASSES = {"GroupLasso": GroupLasso}  # settings that are not exported, as a function makes them
LEAF = "*"  # what a pytree's structure has in place of each array


@dataclasses.dataclass(frozen=True)
class AbsentOptimizer:
    """Stands in for a user's own optimiser, which a model needs to train but not to predict."""

    keyword: str
    name: str

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        raise ValueError(
            f"This model was trained with your own optimiser, {self.name}. To train it again, "
            f"open it with jb.load(path, {self.keyword}=...)."
        )

    def __repr__(self) -> str:
        return self.name


def to_recipe(model: Settings) -> tuple[Any, dict[str, str]]:
    """The model as JSON, and the name of each thing of the user's, by its keyword for `load`."""
    given: dict[str, Any] = {}

    def ask_for(value: Any, name: str) -> dict[str, str]:
        """Record that `load` needs this value: as `name`, or as `name_2` if that is taken."""
        keyword = name
        number = 1
        while given.setdefault(keyword, value) is not value:
            number += 1
            keyword = f"{name}_{number}"
        return {"given": keyword}

    def encode(value: Any, setting: str) -> Any:
        if type(value) in (type(None), bool, int, float, str):
            return value
        if type(value) is tuple:
            return [encode(item, setting) for item in value]
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return {"array": value.tolist()}
        if setting == "hyper" and type(value) is dict:
            return {"by_name": {name: encode(each, name) for name, each in value.items()}}
        if isinstance(value, Inputs):
            tree = value.structure
            structure = _structure_to_json(tree) if _is_plain(tree) else ask_for(tree, "structure")
            return {"structure": structure, "shapes": value.shapes, "dtypes": value.dtypes}
        if isinstance(value, Settings):
            kind = type(value)
            name = kind.__name__
            fields = _fields_by_name(kind)
            return {
                "class": name if _exported(name) is kind else ask_for(kind, name),
                "settings": {field: encode(getattr(value, field), field) for field in fields},
            }
        for name, function in FUNCTIONS.items():
            if value is function:
                return {"function": name}
        if _is_plain_partial(value):
            return encode(value.func, setting) | {"keywords": value.keywords}
        if isinstance(value, AbsentOptimizer):
            return ask_for(value, value.keyword)
        return ask_for(value, setting)

    recipe = encode(model, "model")
    return recipe, {keyword: _name(value) for keyword, value in given.items()}


def from_recipe(recipe: Any, given: dict[str, Any]) -> Any:
    """The inverse of `to_recipe`. `given` holds the user's functions and classes, by keyword."""
    match recipe:
        case list():
            return tuple(from_recipe(item, given) for item in recipe)
        case {"array": values}:
            return np.array(values)
        case {"given": keyword}:
            return given[keyword]
        case {"by_name": values}:
            return {name: from_recipe(value, given) for name, value in values.items()}
        case {"structure": structure, "shapes": shapes, "dtypes": dtypes}:
            return Inputs(_structure(structure, given), tuple(map(tuple, shapes)), tuple(dtypes))
        case {"function": name}:
            function = FUNCTIONS.get(name) or _unknown(f"the function {name}")
            keywords = recipe.get("keywords")
            return functools.partial(function, **keywords) if keywords else function
        case {"class": name, "settings": settings}:
            kind = _exported(name) if isinstance(name, str) else from_recipe(name, given)
            values = {field: from_recipe(value, given) for field, value in settings.items()}
            return _build(kind or _unknown(f"the class {name}"), values)
        case dict():
            return _unknown(f"a setting of the kind {list(recipe)}")
    return recipe


def complete(given: dict[str, Any], needs: dict[str, str], path: Any) -> dict[str, Any]:
    """What the caller gave, checked against what the file needs."""
    if extra := sorted(given.keys() - needs.keys()):
        raise ValueError(f"{path} has no use for {extra}. It takes {list(needs) or 'no keyword'}.")
    absent = {keyword: name for keyword, name in needs.items() if keyword not in given}
    if missing := [keyword for keyword in absent if not keyword.startswith("optimizer")]:
        raise ValueError(
            f"{path} was made with your own {', '.join(missing)}, and a model file holds no code. "
            f"Open it with jb.load(path, {', '.join(f'{k}={absent[k]}' for k in missing)})."
        )
    return given | {keyword: AbsentOptimizer(keyword, name) for keyword, name in absent.items()}


def _structure(recipe: dict[str, Any], given: dict[str, Any]) -> Any:
    """The structure of a network's X. If it has a class of the user's, they give an example."""
    if "given" in recipe:
        return jax.tree.structure(from_recipe(recipe, given))
    return _structure_from_json(recipe)


def _build(kind: Any, values: dict[str, Any]) -> Settings:
    """Make the settings without calling `__init__`, whose arguments need not be the fields."""
    if not (isinstance(kind, type) and issubclass(kind, Settings)):
        raise ValueError(f"jb.load takes the estimator's class, not {kind!r}.")
    fields = _fields_by_name(kind)
    if extra := sorted(values.keys() - fields.keys()):
        _unknown(f"the settings {extra} of {kind.__name__}")
    values = dict(_defaults(fields)) | values
    if missing := sorted(fields.keys() - values.keys()):
        raise ValueError(f"The file has no {missing} for {kind.__name__}. Give them defaults.")
    built = object.__new__(kind)
    vars(built).update(values)
    return built


def _fields_by_name(kind: Any) -> dict[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(kind)}


def _defaults(fields: dict[str, dataclasses.Field]) -> Iterator[tuple[str, Any]]:
    for name, field in fields.items():
        if field.default is not dataclasses.MISSING:
            yield name, field.default
        elif field.default_factory is not dataclasses.MISSING:
            yield name, field.default_factory()


def _exported(name: str) -> type | None:
    """The class of settings that the package knows by this name, if there is one."""
    found = getattr(jaxbasics, name) if name in dir(jaxbasics) and name[0].isupper() else None
    found = found or CLASSES.get(name)
    return found if isinstance(found, type) and issubclass(found, Settings) else None


def _is_plain_partial(value: Any) -> bool:
    """Whether this is a named function with plain keywords: `partial(losses.focal, gamma=1)`."""
    return (
        type(value) is functools.partial
        and not value.args
        and any(value.func is function for function in FUNCTIONS.values())
        and all(isinstance(v, int | float | str | None) for v in value.keywords.values())
    )


def _name(value: Any) -> str:
    if isinstance(value, AbsentOptimizer):
        return value.name
    name = getattr(value, "__name__", "")
    return name if name.isidentifier() else "..."


def _unknown(what: str) -> Any:
    raise ValueError(
        f"The file uses {what}, unknown here. Upgrade jaxbasics, or if the class is your own, "
        "give the version that saved the file."
    )


def _is_plain(structure: Any) -> bool:
    """Whether JSON can hold a pytree's structure: only lists, tuples, None and dicts by text."""
    node = structure.node_data()
    if node is None:
        return True
    kind, keys = node
    if kind is dict and not all(type(key) is str for key in keys):
        return False
    return kind in (dict, list, tuple, type(None)) and all(map(_is_plain, structure.children()))


def _structure_to_json(structure: Any) -> Any:
    def encode(node: Any) -> Any:
        match node:
            case dict():
                return {"dict": {key: encode(child) for key, child in node.items()}}
            case list() | tuple():
                return {type(node).__name__: [encode(child) for child in node]}
        return node

    return encode(structure.unflatten([LEAF] * structure.num_leaves))


def _structure_from_json(content: Any) -> Any:
    def decode(node: Any) -> Any:
        match node:
            case {"dict": children}:
                return {key: decode(child) for key, child in children.items()}
            case {"list": children}:
                return [decode(child) for child in children]
            case {"tuple": children}:
                return tuple(decode(child) for child in children)
        return node

    return jax.tree.structure(decode(content))

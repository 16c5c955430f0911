"""Frozen dataclasses that are pytrees: what every estimator and solver is made of.

A continuous setting is a leaf, so `vmap` can batch it and `grad` can differentiate it, and a new
value compiles nothing. A setting that fixes a shape or a count is static: part of the tree's type.
"""

import dataclasses
import difflib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, dataclass_transform

import jax
import numpy as np

# What scikit-learn's habits call on a model, and what does that here.
USUAL_METHODS = {
    "fit": "fitted = jb.fit(model, X, y)",
    "fit_transform": "jb.fit(model, X).transform(X)",
    "fit_predict": "jb.fit(model, X).predict(X)",
    "score": "jb.sweep(model, {}, X, y).best_score",
    "set_params": "model.replace(...)",
    **{
        name: f"jb.fit(model, X, y).{name}(X)"
        for name in ("predict", "predict_proba", "decision_function", "transform")
    },
    **{name: f"jb.fit(model, X, y).{name.rstrip('_')}" for name in ("coef_", "intercept_")},
}


class Rule(NamedTuple):
    """What the verbs know about a setting: its legal values, and which way is simpler."""

    static: bool = False
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    choices: tuple[Any, ...] | None = None
    simpler: Literal["higher", "lower"] | None = None


def continuous(default: Any = dataclasses.MISSING, *, kw_only: bool = True, **rule: Any) -> Any:
    """Declare a real-valued setting. The keywords are those of `Rule`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"rule": Rule(**rule)})


def static(default: Any = dataclasses.MISSING, *, kw_only: bool = True, **rule: Any) -> Any:
    """Declare a setting that fixes a shape, a count or a choice of code. It must be hashable."""
    return continuous(default, kw_only=kw_only, static=True, **rule)


class Setting(NamedTuple):
    """One setting of a model, however deeply nested."""

    path: str  # as in "1.solver.learning_rate": the second step's solver's rate
    owners: tuple[str, ...]  # the other names by which a key may call the objects that hold it
    value: Any
    field: dataclasses.Field

    @property
    def rule(self) -> Rule:
        return _rule(self.field)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """Subclasses become frozen dataclasses, and are registered as pytrees."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)
        leaves = [field.name for field in _fields(cls) if not _rule(field).static]
        statics = [field.name for field in _fields(cls) if _rule(field).static]

        def flatten(self: Settings) -> tuple[list[Any], tuple[Any, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in leaves]
            return children, tuple(getattr(self, name) for name in statics)

        def unflatten(fixed: tuple[Any, ...], children: Any) -> Settings:
            self = object.__new__(cls)  # skip __init__: JAX also builds trees of non-numbers
            vars(self).update(zip(statics + leaves, (*fixed, *children), strict=True))
            return self

        # Not register_dataclass, under which jit can confuse two classes with the same fields.
        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __post_init__(self) -> None:
        for field in _fields(self):
            value = getattr(self, field.name)
            coerced = _hashable(value) if _rule(field).static else _real(field.name, value)
            vars(self)[field.name] = coerced

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings. Keys are as in a grid: `field`, or `step.field`."""
        for key, value in changes.items():
            self = self._with(self._find(key).path, value)
        return self

    def _children(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in _fields(self)}

    def _with_child(self, name: str, value: Any) -> Self:
        return dataclasses.replace(self, **{name: value})  # type: ignore[type-var]

    def _with(self, path: str, value: Any) -> Self:
        name, _, rest = path.partition(".")
        return self._with_child(name, self._children()[name]._with(rest, value) if rest else value)

    def _settings(self, prefix: str = "", owners: tuple[str, ...] = ()) -> Iterator[Setting]:
        owners = (*owners, type(self).__name__)
        fields = {field.name: field for field in _fields(self)}
        for name, value in self._children().items():
            if name in fields:
                yield Setting(prefix + name, owners, value, fields[name])
            if isinstance(value, Settings):
                yield from value._settings(f"{prefix}{name}.", owners)

    def _find(self, key: str) -> Setting:
        """The one setting that a key names."""
        settings = list(self._settings())
        *steps, name = str(key).split(".")
        found = [s for s in settings if s.path == key] or [
            s
            for s in settings
            if s.field.name == name
            and {*map(_plain, steps)} <= {*map(_plain, (*s.owners, *s.path.split(".")[:-1]))}
        ]
        if len(found) == 1:
            return found[0]
        if found:
            keys = [f"{s.owners[-1].lower()}.{name}" for s in found]
            keys = keys if len(set(keys)) == len(keys) else [s.path for s in found]
            raise ValueError(f"Several steps have a setting {key!r}. Write one of {keys}.")
        names = sorted({s.field.name for s in settings})
        hint = "".join(f" Did you mean {n!r}?" for n in difflib.get_close_matches(name, names, 1))
        raise ValueError(f"Unknown setting {key!r}: {self!r} has {names}.{hint}")

    if not TYPE_CHECKING:  # or a type checker would allow any attribute

        def __getattr__(self, name: str) -> Any:
            if name in USUAL_METHODS:
                raise no_attribute(self, name)
            return object.__getattribute__(self, name)  # to raise what it raised before

    def __eq__(self, other: object) -> bool:
        (mine, kind), (theirs, other_kind) = jax.tree.flatten(self), jax.tree.flatten(other)
        return kind == other_kind and all(map(np.array_equal, mine, theirs))  # type: ignore[operator]

    def __hash__(self) -> int:
        return hash(jax.tree.structure(self))

    def __repr__(self) -> str:
        values = {field: getattr(self, field.name) for field in _fields(self)}
        shown = [
            f"{field.name}={getattr(value, '__name__', None) or repr(value)}"
            for field, value in values.items()
            if type(value) is not type(field.default) or value != field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def no_attribute(model: Settings, name: str) -> AttributeError:
    return AttributeError(
        f"{type(model).__name__} holds only settings, and has no {name}. "
        f"Write {USUAL_METHODS[name]}."
    )


def _fields(settings: Any) -> tuple[dataclasses.Field, ...]:
    return dataclasses.fields(settings)


def _rule(field: dataclasses.Field) -> Rule:
    return field.metadata.get("rule", Rule())


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_hashable, value)) if type(value) in (list, tuple) else value


def _real(name: str, value: Any) -> Any:
    """Python floats take the data's dtype, where a NumPy scalar would promote it."""
    if value is None or isinstance(value, Settings | jax.core.Tracer):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"The setting {name} takes a number, not {value!r}.")
    return array.astype(float) if array.ndim else float(array)

"""Frozen dataclasses that are pytrees: what every estimator and solver is made of.

A continuous setting is a leaf, so `vmap` can batch it and `grad` can differentiate it, and a new
value compiles nothing. A setting that fixes a shape or a count is static: part of the tree's type.
"""

import dataclasses
import difflib
from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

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
    """Declare a real-valued setting of an `Estimator`, which `vmap` and `grad` can reach.

    Args:
        default: its value if none is given. Without one, the setting is required.
        kw_only: if False, it may also be given by position.
        **rule: `at_least`, `above`, `at_most`, `below` and `choices` give its legal values, which
            the verbs check. `simpler`, "higher" or "lower", guides the one-standard-error choice.

    Returns:
        A dataclass field.

    >>> import jaxbasics as jb
    >>> class Model(jb.Estimator):
    ...     shrink: float = jb.continuous(0.0, at_least=0, simpler="higher")
    >>> jax.tree.leaves(Model(shrink=2))
    [2.0]
    """
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"rule": Rule(**rule)})


def static(default: Any = dataclasses.MISSING, *, kw_only: bool = True, **rule: Any) -> Any:
    """Declare a setting of an `Estimator` that fixes a shape, a count or a choice of code.

    Its value must be hashable. It is no leaf of the pytree, so a new value compiles a new program.

    Args:
        default, kw_only, **rule: as in `continuous`.

    Returns:
        A dataclass field.

    >>> import jaxbasics as jb
    >>> class Model(jb.Estimator):
    ...     depth: int = jb.static(3, at_least=1, simpler="lower")
    >>> jax.tree.leaves(Model(depth=2))
    []
    """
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

    # The settings that may be a dict by a frame's column, with the value of a column left out.
    _by_column: ClassVar[Mapping[str, float]] = {}
    if TYPE_CHECKING:  # `__init_subclass__` gives this to every subclass
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)
        leaves = [field.name for field in _fields(cls) if not _rule(field).static]
        statics = [field.name for field in _fields(cls) if _rule(field).static]

        def flatten(self: Settings) -> tuple[list[Any], tuple[Any, ...]]:
            children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in leaves]
            # As they are stored: a subclass may hand a function out with leaves bound to it.
            return children, tuple(object.__getattribute__(self, name) for name in statics)

        def unflatten(fixed: tuple[Any, ...], children: Any) -> Settings:
            self = object.__new__(cls)  # skip __init__: JAX also builds trees of non-numbers
            vars(self).update(zip(statics + leaves, (*fixed, *children), strict=True))
            return self

        # Not register_dataclass, under which jit can confuse two classes with the same fields.
        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def __post_init__(self) -> None:
        for field in _fields(self):
            value = getattr(self, field.name)
            if _rule(field).static:
                vars(self)[field.name] = _hashable(value)
            elif field.name in self._by_column and isinstance(value, Mapping):
                vars(self)[field.name] = _reals_by_column(field.name, value)
            else:
                vars(self)[field.name] = _real(field.name, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with other settings. Keys are as in a grid: `field`, or `step.field`.

        >>> import jaxbasics as jb
        >>> jb.Pipeline(jb.PCA(2), jb.LinearRegression()).replace(k=3, l2=0.5)
        Pipeline(PCA(k=3), LinearRegression(l2=0.5))
        """
        for key, value in changes.items():
            self = self._with(self._find(key).path, value)
        return self

    def _children(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in _fields(self)}

    def _with_child(self, name: str, value: Any) -> Self:
        return dataclasses.replace(self, **{name: value})

    def _with(self, path: str, value: Any) -> Self:
        """A copy with this value at a full path, such as "1.solver.learning_rate"."""
        name, _, rest = path.partition(".")
        if rest:
            value = self._children()[name]._with(rest, value)
        return self._with_child(name, value)

    def _settings(self, prefix: str = "", owners: tuple[str, ...] = ()) -> Iterator[Setting]:
        """Every setting, with those of any steps and solvers inside."""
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
        found = [s for s in settings if s.path == key]
        if not found:
            found = [s for s in settings if s.field.name == name and _lies_within(s, steps)]
        if len(found) == 1:
            return found[0]
        if found:
            keys = [f"{s.owners[-1].lower()}.{name}" for s in found]
            keys = keys if len(set(keys)) == len(keys) else [s.path for s in found]
            raise ValueError(f"Several steps have a setting {key!r}. Write one of {keys}.")
        names = sorted({s.field.name for s in settings})
        similar = difflib.get_close_matches(name, names, 1)
        hint = f" Did you mean {similar[0]!r}?" if similar else ""
        raise ValueError(f"Unknown setting {key!r}: {self!r} has {names}.{hint}")

    if not TYPE_CHECKING:  # or a type checker would allow any attribute

        def __getattr__(self, name: str) -> Any:
            if name in USUAL_METHODS:
                raise no_attribute(self, name)
            return object.__getattribute__(self, name)  # to raise what it raised before

    def __eq__(self, other: object) -> bool:
        mine, structure = _flatten(self)
        theirs, other_structure = _flatten(other)
        return structure == other_structure and all(map(np.array_equal, mine, theirs))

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


def numbers_of(value: Any) -> Any:
    """A setting's value as NumPy can take it, even if it is a dict by column."""
    return list(value.values()) if isinstance(value, Mapping) else value


def _flatten(tree: object) -> tuple[list[Any], Hashable]:
    """The leaves, and the structure, which holds the class and its static settings."""
    return jax.tree.flatten(tree)


def _fields(settings: Any) -> tuple[dataclasses.Field, ...]:
    return dataclasses.fields(settings)


def _rule(field: dataclasses.Field) -> Rule:
    return field.metadata.get("rule", Rule())


def _lies_within(setting: Setting, steps: list[str]) -> bool:
    """Whether each step of a key names a holder of this setting, by its class or by its path."""
    *parents, _ = setting.path.split(".")
    holders = {_plain(name) for name in (*setting.owners, *parents)}
    return all(_plain(step) in holders for step in steps)


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_hashable, value)) if type(value) in (list, tuple) else value


def _reals_by_column(name: str, values: Mapping[Any, Any]) -> dict[str, Any]:
    found = {str(column): _real(name, value) for column, value in values.items()}
    if any(value is None or np.ndim(value) for value in found.values()):
        raise ValueError(f"{name} is {values!r}. Give one number for each column that it names.")
    return found


def _real(name: str, value: Any) -> Any:
    """Python floats take the data's dtype, where a NumPy scalar would promote it."""
    if value is None or isinstance(value, Settings | jax.core.Tracer):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"The setting {name} takes a number, not {value!r}.")
    return array.astype(float) if array.ndim else float(array)

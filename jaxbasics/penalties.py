"""Penalties that take the place of a linear model's Σ |coef|, with `l1` as their strength.

Give one as `penalty=` to a linear model that has a smooth loss.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from jaxbasics.core.settings import Settings, static

__all__ = ["Penalty", "group_lasso"]

Coef = Float[Array, "*outputs features"]
SHOWN_GROUPS = 12  # in a repr


@dataclasses.dataclass(frozen=True)
class Penalty:
    """A convex penalty of your own, as two pure JAX functions of `coef`.

    Args:
        value: `value(coef)` is the penalty, one number.
        prox: `prox(coef, step)` is the z that minimises ½ ‖z - coef‖² + step · value(z). It may
            also keep z within a convex set, which `value` then need not mention.

    This one is the lasso with no negative coefficient:

    >>> import jax.numpy as jnp
    >>> import jaxbasics as jb
    >>> positive = jb.penalties.Penalty(jnp.sum, lambda coef, step: jnp.maximum(coef - step, 0))
    >>> jb.LinearRegression(penalty=positive, l1=2.0)
    LinearRegression(l1=2.0, penalty=Penalty(sum, <lambda>))
    """

    value: Callable[[Coef], Float[Array, ""]]
    prox: Callable[[Coef, Float[Array, ""]], Coef]

    def __post_init__(self) -> None:
        if not (_takes(self.value, arguments=1) and _takes(self.prox, arguments=2)):
            raise ValueError("Penalty takes two functions: value(coef) and prox(coef, step).")

    def __repr__(self) -> str:
        names = (getattr(function, "__name__", "...") for function in (self.value, self.prox))
        return f"Penalty({', '.join(names)})"


def group_lasso(groups: Any = "columns") -> "GroupLasso":
    """Σ √size · ‖group‖, which sets whole groups of coefficients to exactly zero.

    With several classes or targets, a group holds all of their coefficients of its features, and
    its size counts those. A feature whose `l1` is zero is in no group, and so is not penalised.

    Args:
        groups: one of
            - "columns": each column of X, with all its dummies or its spline's basis functions;
            - "each": each feature by itself, which joins its coefficients for all classes;
            - a label for each feature, where those with the same label form a group;
            - a list of groups, each a list of positions or of a frame's column names;
            - a dict from a frame's column names to labels.
            A column or a feature that the last two leave out is a group by itself.

    Returns:
        The value for a linear model's `penalty`.

    >>> import jaxbasics as jb
    >>> jb.LogisticRegression(penalty=jb.penalties.group_lasso([0, 0, 1]), l1=5.0, l2=0.0)
    LogisticRegression(l2=0.0, l1=5.0, penalty=group_lasso((0, 0, 1)))
    """
    return GroupLasso(groups=groups)


class GroupLasso(Settings):
    """What `group_lasso` returns. `groups` is a word, a tuple of labels, or a tuple of groups."""

    groups: Any = static("columns")

    def __post_init__(self) -> None:
        vars(self)["groups"] = _checked_groups(self.groups)

    @property
    def _listed(self) -> tuple[tuple[int | str, ...], ...]:
        """The groups that were given by their members."""
        return self.groups if isinstance(self.groups[0], tuple) else ()

    @property
    def _names_columns(self) -> bool:
        members = (member for group in self._listed for member in group)
        return self.groups == "columns" or any(isinstance(member, str) for member in members)

    def _labels(self, features: int) -> Int[np.ndarray, " features"]:
        """Each feature's group, as a number from zero up."""
        if self._names_columns:
            raise ValueError(
                f"{self!r} refers to the columns of X, which only the verbs, such as jb.fit, know. "
                'Here give "each", or a label for each feature.'
            )
        if self.groups == "each":
            return np.arange(features)
        if not self._listed and len(self.groups) != features:
            raise ValueError(
                f"group_lasso has {len(self.groups)} labels, but the model sees {features} "
                'features. Give one for each, or give the groups as "columns" or by name.'
            )
        labels = _labels_of_positions(self._listed, features) if self._listed else self.groups
        numbers: dict[Any, int] = {}
        return np.array([numbers.setdefault(label, len(numbers)) for label in labels])

    def __repr__(self) -> str:
        if len(self.groups) <= SHOWN_GROUPS:
            return f"group_lasso({self.groups!r})"
        return f"group_lasso(<{len(set(self.groups)):,} groups>)"


def _takes(function: Any, arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments)
    except TypeError:
        return False
    except ValueError:  # a compiled function may not tell its signature
        return True
    return True


def _checked_groups(groups: Any) -> Any:
    """As one of `GroupLasso`'s three forms, in plain Python values that a model file can hold."""
    refusal = ValueError(
        f'groups is {groups!r:.200}. Give "columns", "each", a label for each feature, a list of '
        "lists of positions or names, or a dict from names to labels."
    )
    if isinstance(groups, str) and groups in ("columns", "each"):
        return groups
    if isinstance(groups, str) or not np.iterable(groups):
        raise refusal
    if isinstance(groups, Mapping):
        if not all(map(np.isscalar, groups.values())):
            raise refusal
        labels = dict.fromkeys(groups.values())
        groups = [[name for name in groups if groups[name] == label] for label in labels]

    items = groups.tolist() if hasattr(groups, "tolist") else groups
    found = tuple(map(_plain, items))
    if found and all(type(label) in (bool, int, float, str) for label in found):
        return found
    if not found or not all(isinstance(group, tuple) and group for group in found):
        raise refusal
    members = [member for group in found for member in group]
    if {*map(type, members)} not in ({int}, {str}):
        raise refusal
    if len(set(members)) < len(members):
        shared = next(member for member in members if members.count(member) > 1)
        raise ValueError(f"{shared!r} is in two groups. Groups must not overlap.")
    return found


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


def _labels_of_positions(groups: tuple[tuple[Any, ...], ...], features: int) -> list[int]:
    labels = list(range(features))
    for group in groups:
        for position in group:
            if not 0 <= position < features:
                raise ValueError(
                    f"A group holds the position {position}. Give positions from 0 to "
                    f"{features - 1}, which count the features that the model sees."
                )
            labels[position] = group[0]
    return labels

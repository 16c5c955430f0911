"""A network's own continuous settings, which reach the user's functions by name."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jaxbasics.core.settings import Setting, _real, continuous

Hyper = dict[str, Any]  # a dict is a pytree, so its values are leaves as our own settings are

STATEFUL_KEYWORDS = ("key", "training", "mask")


class WithHyper(functools.partial):
    """A user's function, with the values that it takes bound to it."""

    @property
    def __name__(self) -> str:
        return getattr(self.func, "__name__", "...")


def read_hyper(hyper: Any, reserved: Iterable[str], functions: list[Callable]) -> Hyper:
    """The checked values. One that no function takes would be swept to no effect."""
    if not isinstance(hyper, Mapping):
        raise ValueError(f'hyper is {hyper!r}. Give a dict of numbers: {{"smoothing": 0.1}}.')
    for name, value in hyper.items():
        if not (isinstance(name, str) and name.isidentifier()) or value is None:
            raise ValueError(
                f"hyper has {name!r}: {value!r}. Give an argument's name, and a number."
            )
        if name in (*reserved, *STATEFUL_KEYWORDS):
            raise ValueError(f"hyper has {name!r}, a name that Network uses. Choose another.")
        if not any(_takes(function, name) for function in functions):
            raise ValueError(
                f"hyper has {name!r}, but neither apply nor loss has an argument of that name. "
                f"Add it to one of them, as in loss(outputs, y, {name})."
            )
    return {name: _real(name, hyper[name]) for name in sorted(hyper)}


def with_hyper(function: Callable, hyper: Hyper | None) -> Callable:
    taken = {name: value for name, value in (hyper or {}).items() if _takes(function, name)}
    return WithHyper(function, **taken) if taken else function


def hyper_settings(hyper: Hyper | None, prefix: str, owners: tuple[str, ...]) -> Iterator[Setting]:
    """Each value as a continuous setting, which a grid's key can then name."""
    for name, value in (hyper or {}).items():
        field: dataclasses.Field = continuous()
        field.name = name
        yield Setting(f"{prefix}hyper.{name}", owners, value, field)


def _takes(function: Callable, name: str) -> bool:
    """Whether the function names this argument, or takes any keyword."""
    module = getattr(function, "__self__", None)
    if callable(module) and hasattr(module, "init_with_output"):
        function = module.__call__  # a Flax module's `apply` passes its keywords on to this
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some compiled functions have no signature
        return False
    return any(each.name == name or each.kind is each.VAR_KEYWORD for each in parameters)

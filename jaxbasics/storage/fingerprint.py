"""A hash of all that decides a sweep's scores, which is the same in every process.

Installed code counts by its name, so that a checkpoint outlives an upgrade. The user's own counts
by its instructions and by every value that they can reach, since it is what gets edited.

`digest` walks down through a value. `_parts` breaks each object into simpler ones, until only
numbers, text and arrays are left. Checkpoints on disk hold these hashes, so any change to what is
hashed, or to its order, makes them unreadable.
"""

import copy
import dataclasses
import functools
import hashlib
import inspect
import re
import site
import sys
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Settings
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.pipeline import steps_of
from jaxbasics.features.scalers import MinMaxScaler, StandardScaler
from jaxbasics.metrics import Metric

BLOCK_BYTES = 2**24  # of an array that are hashed at a time, which bounds the size of any copy
LARGEST_SETTING = 2**16  # an array of more numbers is data that a function holds, not a setting
# Settings that our classes have gained since version 2 of the checkpoint. Add each new one here.
LATER_SETTINGS = {
    "l1_scale",
    "l2_scale",
    "penalty",
    "lower",
    "upper",
    "multilabel",
    "hyper",
    "inputs",
}
# A hash names only the classes that have a setting. These had none when each version of the
# checkpoint was released, so they stay unnamed in it, whatever settings they gain.
WITHOUT_SETTINGS = {
    1: (Imputer, MinMaxScaler, StandardScaler),
    2: (Imputer, MinMaxScaler),
}


def digest(value: Any, floats: list[float] | None = None, version: int = 2) -> str:
    """The hash, as a checkpoint of this version holds it.

    With `floats`, real numbers are left out of the hash and added to that list, for `alike`.
    """

    def hash_of(value: Any, inside: tuple[int, ...]) -> str:
        """`inside` holds the ids of the objects that led here, which is how cycles end."""
        if floats is not None and _is_real(value):
            floats.extend(np.ravel(value).tolist())
            return f"floats{np.shape(value)}"
        if isinstance(value, np.ndarray) and value.dtype != object:
            return _hash_array(value)
        if value is None or isinstance(value, str | bytes | int | float | np.generic):
            text = repr(value)
        elif id(value) in inside:
            text = "cycle"
        elif isinstance(value, list | tuple):
            text = ",".join(hash_of(item, (*inside, id(value))) for item in value)
        elif isinstance(value, Settings):
            return hash_of(_settings(value, floats is None, version), (*inside, id(value)))
        else:
            parts = _parts(value)
            if not isinstance(parts, str):
                return hash_of(parts, (*inside, id(value)))
            text = parts
        return hashlib.sha256(text.encode()).hexdigest()

    return hash_of(value, ())


def digest_of_steps(model: Estimator) -> str:
    """The steps' classes in order, which `digest` does not see in steps without settings."""
    return digest([type(step).__name__ for step in steps_of(model)])


def alike(ours: Any, theirs: Any) -> bool:
    """Equal but for the last bits, in which processors differ when they compute a power."""
    pair = np.array([ours, theirs], float)
    with np.errstate(over="ignore"):
        narrow = (pair.astype(np.float32) == pair).all(0)
    eps = np.where(narrow, 4 * np.finfo(np.float32).eps, 64 * np.finfo(float).eps)
    return bool(np.isclose(pair[0], pair[1], rtol=eps, atol=0, equal_nan=True).all())


def _hash_array(array: np.ndarray) -> str:
    hashed = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    for block in np.array_split(np.atleast_1d(array), array.nbytes // BLOCK_BYTES + 1):
        hashed.update(np.ascontiguousarray(block).ravel().view(np.uint8).data)
    return hashed.hexdigest()


def _is_real(value: Any) -> bool:
    """Whether this is a float, or an array of floats that is small enough to be a setting."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind == "f" and value.size <= LARGEST_SETTING
    return isinstance(value, float)


def _parts(value: Any) -> Any:
    """The simpler values that stand for this one, or its name."""
    match value:
        case Metric():
            return value.function
        case dict():
            return sorted(value.items(), key=lambda item: str(item[0]))
        case set() | frozenset():
            return sorted(map(digest, value))
        case np.ndarray():
            return [value.tolist()]
        case jax.Array():
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            return np.asarray(jax.random.key_data(value) if is_key else value)
        case functools.partial():
            return value.func, value.args, value.keywords
        case types.MethodType():
            return value.__func__, value.__self__
        case types.CodeType():
            return value.co_code, value.co_names, value.co_consts
        case types.FunctionType():
            return _function(value)
        case types.ModuleType():
            return value.__name__
        case type():
            return [value.__qualname__, *map(_members, filter(_is_own, value.__mro__))]
        case property():
            return [value.fget]
    if hasattr(value, "indptr"):  # a sparse table
        return value.shape, value.data, value.indices, value.indptr
    wrapped = getattr(value, "__wrapped__", None)
    if inspect.isfunction(wrapped):  # as by jax.jit
        return wrapped
    if state := getattr(value, "__dict__", None):
        return type(value), state
    return re.sub(r"0x[0-9a-f]+", "", repr(value))  # an address differs in every process


def _settings(model: Settings, exact: bool, version: int) -> tuple:
    """The names of the model's classes, its settings that differ from their defaults, and its code.

    Leaving defaults out lets a later release add a setting and still open the checkpoint.
    """

    def is_default(value: Any, default: Any) -> bool:
        if not exact and isinstance(value, float) and isinstance(default, float):
            return alike(value, default)
        return digest(value) == digest(default)

    changed = {
        s.path: s.value
        for s in model._settings()
        if not isinstance(s.value, Settings) and not is_default(s.value, s.field.default)
    }
    bare: tuple[Any, ...] = WITHOUT_SETTINGS[version]
    added_since = {field for kind in bare for field in dataclasses.fields(kind)}
    owners = {owner for s in model._settings() if s.field not in added_since for owner in s.owners}
    kinds = [type(model).__name__, *sorted(owners)]
    return kinds, changed, *filter(_is_own, _classes(model))


def _classes(model: Settings) -> Iterator[type]:
    yield type(model)
    for child in model._children().values():
        if isinstance(child, Settings):
            yield from _classes(child)


def _function(function: types.FunctionType) -> Any:
    """An installed function's name; or the user's own code, with every value that it can reach."""
    code = function.__code__
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    if not _is_own(function):
        made_at_run_time = "<locals>" in function.__qualname__
        return (function.__qualname__, enclosed) if made_at_run_time else function.__qualname__
    names = sorted(_names(code))
    scopes = [function.__globals__]
    scopes += [
        vars(module)
        for module in map(function.__globals__.get, names)
        if inspect.ismodule(module) and _is_own(module)
    ]
    reached = [scope[name] for scope in scopes for name in names if name in scope]
    return code, function.__defaults__, function.__kwdefaults__, enclosed, reached


def _names(code: types.CodeType) -> set[str]:
    """The global names and attributes that this code uses, or that functions inside it use."""
    return set(code.co_names).union(*map(_names, filter(inspect.iscode, code.co_consts)))


def _members(kind: type) -> dict[str, Any]:
    """A class's own attributes. Of the special methods, only `__call__` and `__init__` count."""
    hidden = re.compile(r"__(?!call__|init__).*|_abc_impl")
    members = {name: member for name, member in vars(kind).items() if not hidden.fullmatch(name)}
    if issubclass(kind, Settings) and _is_generated(members.get("__init__")):
        members["__init__"] = _released_init(kind)
    return members


def _is_generated(function: Any) -> bool:
    """Whether `dataclasses` wrote this function, so that it has no source file."""
    return inspect.isfunction(function) and function.__code__.co_filename == "<string>"


def _released_init(kind: Any) -> Any:
    """The `__init__` that `dataclasses` wrote for the user's class before ours gained settings."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("jaxbasics.")]
    inherited = {
        field
        for base in ours
        if dataclasses.is_dataclass(base)
        for field in dataclasses.fields(base)
    }
    fields = [
        (field.name, field.type, copy.copy(field))
        for field in dataclasses.fields(kind)
        if not (field in inherited and field.name in LATER_SETTINGS)
    ]
    namespace = {"__module__": kind.__module__, "__post_init__": kind.__post_init__}
    released = dataclasses.make_dataclass(kind.__name__, fields, namespace=namespace, frozen=True)
    return vars(released)["__init__"]


def _is_own(thing: Any) -> bool:
    """Whether this module, class or function is the user's own code, and not installed code."""
    name = (thing.__name__ if inspect.ismodule(thing) else thing.__module__) or ""
    if name == "__main__":  # even under a launcher, whose own file is an installed one
        return True
    if name.partition(".")[0] in {"jaxbasics", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return not file.startswith((*site.getsitepackages(), site.getusersitepackages()))

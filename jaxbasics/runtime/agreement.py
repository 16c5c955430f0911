"""Whether two functions gave the same answer, up to rounding."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class Tolerance(NamedTuple):
    """As in `np.isclose`. None follows the dtype."""

    rtol: float | None
    atol: float | None


def compare(ours: Any, theirs: Any, name: str, tolerance: Tolerance, inputs: Any) -> list[str]:
    """Refuse `theirs` unless it equals `ours`. Returns doubts that remain about a fair race."""
    doubts = []
    try:
        for where, mine, other in _pairs(ours, theirs, "answer"):
            a, b = np.asarray(mine), np.asarray(other)
            _compare_arrays(a, b, where, tolerance, inputs)
            # A lone number's dtype says little about the work behind it.
            if a.size > 1 and hasattr(other, "dtype") and _inexact(a) and a.dtype != b.dtype:
                doubts.append(
                    f"{name} returns {b.dtype} where f returns {a.dtype}, so they do unequal work. "
                    "Give every array and constant in both the same dtype."
                )
            if _inexact(a) and a.size and not np.isfinite(a).any():
                doubts.append(
                    f"The {where} is all NaN or infinite, so its agreement proves little. "
                    "Let make_args give values that f is meant for."
                )
    except ValueError as difference:
        raise ValueError(
            f"The answers of {name} and f differ, so their times are not comparable: {difference}"
        ) from None
    return doubts


def _pairs(ours: Any, theirs: Any, where: str) -> Iterator[tuple[str, Any, Any]]:
    """Matching leaves. A list may stand for a tuple of any kind, or for an array."""
    if isinstance(ours, Mapping):
        if not isinstance(theirs, Mapping) or set(ours) != set(theirs):
            raise ValueError(f"f's {where} is a dict of {list(ours)}. Return the same keys.")
        for key in ours:
            yield from _pairs(ours[key], theirs[key], f"{where}[{key!r}]")
    elif isinstance(ours, tuple | list):
        if not isinstance(theirs, tuple | list) or len(ours) != len(theirs):
            raise ValueError(f"f's {where} is a tuple of {len(ours)}. Return as many parts.")
        for index, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
            yield from _pairs(mine, other, f"{where}[{index}]")
    elif jax.tree_util.all_leaves([ours]):
        yield where, ours, theirs
    else:
        yield from _pairs(jax.tree.leaves(ours), jax.tree.leaves(theirs), where)


def _compare_arrays(
    a: np.ndarray, b: np.ndarray, where: str, tolerance: Tolerance, inputs: Any
) -> None:
    if b.dtype.kind in "OUS":
        raise ValueError(f"f's {where} is an array, and the other is not. Return numbers.")
    if a.shape != b.shape:
        raise ValueError(f"f's {where} has shape {a.shape}, not {b.shape}. Return the same shape.")
    rtol, atol = tolerance
    if _inexact(a) or _inexact(b):
        eps = max(float(jnp.finfo(x.dtype).eps) for x in (a, b, *inputs) if _inexact(x))
        a, b = (x.astype(complex if np.iscomplexobj(x) else float) for x in (a, b))
        # An entry near zero inherits the rounding errors of the large ones.
        largest = np.abs(a[np.isfinite(a)]).max(initial=0)
        if rtol is None:
            rtol = eps**0.5  # half of the digits must agree
        if atol is None:
            atol = eps**0.6 * largest
    close = np.isclose(b, a, rtol or 0, atol or 0, equal_nan=True) if rtol or atol else _equal(a, b)
    if not close.all():
        first = tuple(np.argwhere(~close)[0].tolist())
        raise ValueError(
            f"at {where}{list(first) or ''} f gives {a[first]:.10g}, not {b[first]:.10g} "
            f"({np.count_nonzero(~close):,} of {close.size:,} entries differ). "
            "Mend one of them, or if that is only rounding, allow it with rtol= or atol=."
        )


def _equal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Exact even for whole numbers that are too long for a float."""
    return (a == b) | ((a != a) & (b != b))


def _inexact(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)

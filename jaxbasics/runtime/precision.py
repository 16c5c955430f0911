"""Which floating-point type the verbs compute in."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxbasics.core.estimator import Estimator
from jaxbasics.data.checks import check_not_forked
from jaxbasics.data.memory import aligned_empty

# Columns whose spread lies outside this range would overflow or vanish when squared in float32.
FLOAT32_SPREAD = (1e-12, 1e12)
# A column this many spreads from the origin loses too many digits when narrowed as it stands.
FLOAT32_DISTANCE = 100
SAMPLED_ROWS = 256
FLOAT32_WHOLE = 2**24  # from here, float32 skips whole numbers
GUARD = "jax_transfer_guard_host_to_device"


def resolve_dtype(dtype: Any, default: type) -> np.dtype:
    if dtype is None:
        return np.dtype(np.float32 if jax.default_backend() == "tpu" else default)
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype is {dtype!r}. Give float32 or float64.")
    return np.dtype(dtype)


@contextlib.contextmanager
def precision_scope(dtype: np.dtype) -> Iterator[None]:
    """JAX keeps float64 only inside such a scope, which is why the verbs return NumPy arrays.

    A TPU has no float64, so there the host's CPU does that work.
    """
    check_not_forked()
    wide = dtype == np.float64
    on_host = wide and jax.default_backend() == "tpu"
    with contextlib.ExitStack() as scopes:
        scopes.enter_context(jax.enable_x64(wide))
        if on_host:
            scopes.enter_context(jax.default_device("cpu"))
        # A verb takes host arrays and returns host arrays, so its transfers are all deliberate.
        # A guard that forbids implicit ones is meant for the caller's own code. Logging stays on.
        if getattr(jax.config, GUARD) == "disallow":
            scopes.enter_context(jax.transfer_guard("allow"))
        yield


def fit_dtype(
    model: Estimator, x: Any, y: Any, dtype: Any, pool: Callable = np.atleast_1d
) -> np.dtype:
    """The type of one fit, which sees the data uncentred: float64 if float32 would lose it."""
    chosen = resolve_dtype(dtype, model._traits.fit_dtype)
    if dtype is None and chosen == np.float32:
        unsafe = needs_float64(x) or needs_float64(y) or _rounds_tokens([model], x)
        if pool(unsafe).any():
            return np.dtype(np.float64)
    return chosen


def search_features(
    models: list[Estimator],
    x: Float[np.ndarray, "rows ..."],
    dtype: Any,
    pool: Callable,
    y: Float[np.ndarray, "rows ..."] | None = None,
    may_centre: bool = True,
) -> Float[np.ndarray, "rows ..."]:
    """x as a sweep sees it: in float32 where that is safe, and centred first if the models allow.

    `pool` stacks a summary from every host that has rows, so that all of them decide alike.
    Params that were learned on centred rows would not suit X, so a sweep that keeps them may not.
    """
    narrow = all(model._traits.search_dtype == np.float32 for model in models)
    chosen = resolve_dtype(dtype, np.float32 if narrow else np.float64)
    if chosen == np.float64:
        return x.astype(chosen, copy=False)

    centred = may_centre and all(model._traits.ignores_origin for model in models)
    # fmin and fmax pass over NaN.
    low = np.fmin.reduce(pool(np.fmin.reduce(x).astype(float)))
    high = np.fmax.reduce(pool(np.fmax.reduce(x).astype(float)))
    unsafe = needs_float64(y) or _rounds_tokens(models, x)
    if dtype is None and (_too_extreme(low, high, centred) or pool(unsafe).any()):
        chosen = np.dtype(np.float64)
    origin = typical_row(pool(typical_row(x).astype(float))) if centred else 0
    return np.subtract(x, np.nan_to_num(origin), out=aligned_empty(x.shape, chosen))


def needs_float64(values: Any) -> bool:
    """Whether float32 would lose the differences within some column.

    It is judged on a sample's middle, so that a stray zero cannot hide the others' offset.
    """
    if not isinstance(values, np.ndarray) or values.dtype == np.float32:
        return False
    sample = np.sort(values[:: max(len(values) // SAMPLED_ROWS, 1)], axis=0)
    trim = len(sample) // 20
    middle = sample[trim : len(sample) - trim]
    return _too_extreme(np.fmin.reduce(middle), np.fmax.reduce(middle), centred=False)


def _rounds_tokens(models: list[Estimator], x: Any) -> bool:
    """Whether x may be a network's tokens, and some are beyond float32's whole numbers."""
    if not any(model._traits.takes_tokens for model in models) or x.dtype == np.float32:
        return False
    return bool(max(x.max(), -x.min()) >= FLOAT32_WHOLE and (x == x.round()).all())


def _too_extreme(low: np.ndarray, high: np.ndarray, centred: bool) -> bool:
    spread = np.where(high > low, high - low, np.nan)
    unsafe = (spread < FLOAT32_SPREAD[0]) | (spread > FLOAT32_SPREAD[1])
    if not centred:
        unsafe = unsafe | (np.abs(low) > FLOAT32_DISTANCE * spread)
    return bool(unsafe.any())


def typical_row(x: Float[np.ndarray, "rows ..."]) -> Float[np.ndarray, "..."]:
    """Each column's median in a sample. Unlike the mean, no outlier can drag it from the rest."""
    sample = np.sort(x[:: max(len(x) // 32, 1)], axis=0)
    middle = np.maximum((~np.isnan(sample)).sum(0, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(sample, middle, axis=0)[0]

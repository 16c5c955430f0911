"""Integer tokens, for a user's network that looks its input up in a table.

The verbs and the pipelines carry x as floats, and a network may rely on that, as one that takes
bytes of an image does. Only the network knows which it needs, so it is asked: by being traced.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool

from jaxbasics.numerics.arrays import as_float


def call_with_features(
    function: Callable[[Array], Any], x: Array
) -> tuple[Any, Bool[Array, " rows"] | None]:
    """`function(x)`, with x as floats; or as integers, if the function refuses floats.

    If floats had to be read as integers, the second result says in which rows that was exact.
    """
    try:
        return function(as_float(x)), None
    except Exception as refusal:  # libraries refuse a dtype with errors of every kind
        try:
            return _call_with_integers(function, jnp.asarray(x))
        except Exception as second:
            raise refusal from second


def _call_with_integers(
    function: Callable[[Array], Any], x: Array
) -> tuple[Any, Bool[Array, " rows"] | None]:
    if jnp.issubdtype(x.dtype, jnp.integer):
        return function(x), None
    x = as_float(x)
    first_gap = 2.0 ** (jnp.finfo(x.dtype).nmant + 1)  # from here, floats skip whole numbers
    exact = (x == jnp.round(x)) & (abs(x) < first_gap)
    return function(x.astype(int)), exact.reshape(len(x), -1).all(1)

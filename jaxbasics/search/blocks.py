"""A pure function of a fitted model, run on any number of rows, a block at a time."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
from jaxtyping import Array

from jaxbasics.core.estimator import Estimator, Params
from jaxbasics.runtime.compiler import compiled
from jaxbasics.runtime.precision import precision_scope
from jaxbasics.storage.learned import Learned

Pure = Callable[[Estimator, Params, Array], Array]

BLOCK_CELLS = 2**19  # of a block's input
BLOCK_BYTES = 2**26  # of all that is computed from it
FEWEST_ROWS = 16  # in any block
FEWEST_SHRUNK_ROWS = 256  # in a block that is made smaller to save memory


def in_blocks(fitted: Learned, function: Pure, x: np.ndarray, rows: int) -> Iterator[np.ndarray]:
    """Yield `function(model, params, block)` for each block of x, in order.

    The function must treat each row on its own. The blocks are those that suit a table of `rows`
    rows, and their size is a power of two, so that few programs are compiled.
    """
    model = jax.tree.map(partial(np.asarray, dtype=fitted.dtype), fitted.model)

    def arguments(start: int, size: int) -> tuple[Estimator, Params, np.ndarray]:
        block = x[start : start + size]
        if len(block) < size:
            block = block.take(np.arange(size), 0, mode="clip")  # pad it with its last row
        return model, params, block.astype(fitted.dtype, copy=False)

    quickly = fitted.model._traits.compiles_quickly
    with precision_scope(fitted.dtype):
        params = jax.device_put(fitted.params)
        size = _power_of_two(min(rows, BLOCK_CELLS // math.prod(x.shape[1:])))
        program = compiled(_call, arguments(0, size), function, quickly=quickly)
        if program.memory > BLOCK_BYTES:
            rows_that_fit = size * BLOCK_BYTES // program.memory
            # Half of them still fit after they are rounded up to a power of two.
            size = min(size, _power_of_two(max(rows_that_fit // 2, FEWEST_SHRUNK_ROWS)))
            program = compiled(_call, arguments(0, size), function, quickly=quickly)
    for start in range(0, len(x), size):
        with precision_scope(fitted.dtype):  # never held across a yield
            block = np.asarray(program.run(arguments(start, size)))
        yield block[: len(x) - start]


def _call(arguments: tuple[Estimator, Params, Array], function: Pure) -> Array:
    return function(*arguments)


def _power_of_two(rows: int) -> int:
    return 1 << (max(rows, FEWEST_ROWS) - 1).bit_length()

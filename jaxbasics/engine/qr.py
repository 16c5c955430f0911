"""The QR factorisation of a fold's rows, on the host in float64.

A Gram matrix squares the condition number, and QR does not. It is the last resort of least squares,
and it gives the standard errors. The rows are read a block at a time and merged into one triangle.
"""

import functools

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.engine.design import Design


def triangle(
    design: Design,
    fold: int,
    weight: Float[np.ndarray, " rows"],
    order: Int[np.ndarray, " columns"],
    y: Float[np.ndarray, "targets rows"],
) -> Float[np.ndarray, "columns columns+targets"]:
    """The top of the R in the QR of these weighted columns, with the targets beside them."""

    def merged(top: np.ndarray, rows: np.ndarray) -> np.ndarray:
        found = np.linalg.qr(np.concatenate([rows, top[top.any(1)]]), mode="r")[: len(top)]
        return np.pad(found, ((0, len(top) - len(found)), (0, 0)))

    top = np.zeros((len(order), len(order) + len(y)))
    for rows, x in design.host_rows(fold, np.flatnonzero(weight)):
        top = merged(top, np.sqrt(weight[rows])[:, None] * np.c_[x[:, order], y[:, rows].T])
    return functools.reduce(merged, design.resources.placement.pool(top))

"""The `columns` setting of the steps that work on only some of their input."""

import numpy as np
from jaxtyping import Int


def chosen_columns(columns: tuple[int, ...] | None, features: int) -> Int[np.ndarray, " chosen"]:
    if columns is None:
        return np.arange(features)
    positions = isinstance(columns, tuple | range) and all(
        isinstance(j, int | np.integer) and not isinstance(j, bool) and 0 <= j < features
        for j in columns
    )
    if not positions or len(set(columns)) < len(columns):
        raise ValueError(
            f"columns is {columns!r}. Give a list of different positions from 0 to {features - 1}. "
            "For a frame, these count the encoded features: see fitted.schema.feature_names."
        )
    return np.array(columns, int)

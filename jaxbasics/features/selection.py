"""The `columns` setting of the steps that work on only some of their input."""

import numpy as np
from jaxtyping import Int

Columns = tuple[int | str, ...] | None  # a verb turns names into positions


def chosen_columns(columns: Columns, features: int) -> Int[np.ndarray, " chosen"]:
    """The positions that the setting gives, once they are checked. None gives them all."""
    if columns is None:
        return np.arange(features)
    positions = isinstance(columns, tuple | range) and all(
        isinstance(j, int | np.integer) and not isinstance(j, bool) and 0 <= j < features
        for j in columns
    )
    if not positions or len(set(columns)) < len(columns):
        raise ValueError(
            f"columns is {columns!r}. Give a list of different positions from 0 to {features - 1}. "
            "The verbs, such as jb.fit, also take the names of a frame's columns."
        )
    return np.array(columns, int)

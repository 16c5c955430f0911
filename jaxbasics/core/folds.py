"""The two forms in which rows are divided: weights for each fold, and one fixed split."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, Int

Indices = Int[np.ndarray, " rows"]


class Folds(NamedTuple):
    """Each fold as two weight vectors. With one shape for every fold, `vmap` can batch them.

    Attributes:
        train: (folds, rows), with 1 where the fold trains on the row, and 0 elsewhere.
        test: (folds, rows), with 1 where the fold is scored on the row, and 0 elsewhere.

    `jb.splits` makes the usual ones. These two folds each hold out half of four rows:

    >>> test = np.array([[1.0, 1, 0, 0], [0, 0, 1, 1]])
    >>> Folds(train=1 - test, test=test).train[0].tolist()
    [0.0, 0.0, 1.0, 1.0]
    """

    train: Float[ArrayLike, "folds rows"]
    test: Float[ArrayLike, "folds rows"]


class Split(NamedTuple):
    """The row numbers of `train`, `validation` and `test`, each in ascending order.

    As `folds=`, it is one fold that holds out the validation rows, and the test rows are not used
    at all. If there are no validation rows, it holds out the test rows.

    >>> split = Split(train=np.arange(6), validation=np.arange(6, 8), test=np.arange(8, 10))
    >>> split.test.tolist()
    [8, 9]
    """

    train: Indices
    validation: Indices
    test: Indices


def train_and_held_out(split: Split, rows: int) -> tuple[Indices, Indices]:
    """The row numbers of the one fold that a split stands for."""
    divided = sum(map(len, split))
    if divided != rows:
        raise ValueError(
            f"The split divides {divided} rows, but there are {rows}. Pass all the rows, and the "
            f"split that jb.splits.train_test({rows}) gives."
        )
    return split.train, split.validation if len(split.validation) else split.test


def checked_folds(folds: Any, rows: int, dtype: Any) -> Folds:
    """`Folds` or a `Split`, as weights of this dtype."""
    if isinstance(folds, Split):
        zeros = jnp.zeros((1, rows), dtype)
        train, held_out = train_and_held_out(folds, rows)
        return Folds(zeros.at[0, train].set(1), zeros.at[0, held_out].set(1))
    if not isinstance(folds, Folds) or jnp.shape(folds.train)[1:] != (rows,):
        raise ValueError(
            f"cv_scores and cv_loss take Folds of shape (folds, {rows}), such as "
            "jb.splits.kfold gives, or a split from jb.splits.train_test."
        )
    return Folds(jnp.asarray(folds.train, dtype), jnp.asarray(folds.test, dtype))

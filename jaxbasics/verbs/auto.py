"""The verb `auto`."""

import os
from typing import Any, Literal

from jaxbasics.data.dataset import ClassWeight
from jaxbasics.data.sampling import ErrorKind
from jaxbasics.results.sweeps.comparison import Comparison
from jaxbasics.verbs.compare import compare
from jaxbasics.verbs.contest.families import AUTO


def auto(
    X: Any,
    y: Any,
    *,
    folds: Any = None,
    metric: Any = None,
    select: Literal["best", "one_se"] = "best",
    groups: Any = None,
    times: Any = None,
    weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    errors: ErrorKind = None,
    task: Literal["regression", "classification"] | None = None,
    text: Any = (),
    threshold: float | str | None = None,
    test_size: float = 0.0,
    nested: bool = False,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Find a good model for a table, with no model or grid to name. This is `--model auto`.

    It fits a curve to each column and a surface to a few pairs (see `Pairs`), and uses a frame's
    dates, blanks and free text. Which models it tries may change from one release to the next.

    Args:
        X: the features, as a frame or an array. A frame may have categories and blanks.
        y: the targets. Labels, or exactly two different numbers, make a classification.
        folds: how many folds to cross-validate on, or folds from `jb.splits`.
        metric: what chooses the winner, such as "mae".
        groups: a value for each row. Rows that share one stay in the same fold.
        task: "regression" or "classification", to overrule what y suggests.
        test_size: the share of the rows to set aside for a final test.

    The other arguments are those of `compare`, which explains them.

    Returns:
        A `Comparison`: `fitted` predicts, `description` says what won, `best_score` and `baseline`
        say how well it does, and `report(path)` writes a page about it.

    >>> import jaxbasics as jb, numpy as np
    >>> x = np.linspace(-3, 3, 100)[:, None]
    >>> result = jb.auto(x, np.sin(x[:, 0]))
    >>> result.best_score < result.baseline / 10
    True
    """
    return compare(
        [AUTO],
        X,
        y,
        folds=folds,
        metric=metric,
        select=select,
        groups=groups,
        times=times,
        weight=weight,
        exposure=exposure,
        offset=offset,
        class_weight=class_weight,
        positive=positive,
        errors=errors,
        task=task,
        text=text,
        threshold=threshold,
        test_size=test_size,
        nested=nested,
        seed=seed,
        dtype=dtype,
        max_memory=max_memory,
        progress=progress,
        checkpoint=checkpoint,
    )

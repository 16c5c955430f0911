"""What a sweep can keep of each fit beside its scores, and the fits that supply it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxbasics.core.estimator import Estimator, Params, Score, Swept, checked_status, scored_output
from jaxbasics.features.batching import is_plain_pipeline
from jaxbasics.features.pipeline import Pipeline
from jaxbasics.models.networks.base import Neural
from jaxbasics.numerics.arrays import Rows
from jaxbasics.search.compiled.curves import Curves, Watch, solve_with_curves


class Keep(NamedTuple):
    params: bool = False
    history: bool = False


class Records(NamedTuple):
    """What was kept. A part that was not asked for is None, which is a pytree with no arrays."""

    params: Params = None
    curves: Curves | None = None


SCORES_ONLY = Keep()
NO_RECORDS = Records()
Recorded = tuple[Float[Array, "candidates ..."], Int[Array, "candidates ..."], Records]


def read_keep(keep: Any) -> Keep:
    """From one name, or several."""
    names = keep if isinstance(keep, tuple | list | set) else [keep]
    if keep is not None and not all(name in Keep._fields for name in names):
        raise ValueError(f'keep is {keep!r}. Give "params", "history", or a tuple of both.')
    return Keep(params="params" in names, history="history" in names)


def record_candidates(
    model: Estimator,
    swept: Swept,
    train: Rows,
    test: Rows,
    key: PRNGKeyArray,
    score: Score,
    keep: Keep,
) -> Recorded:
    """As `score_candidates`, but every candidate runs its own `solve`, and leaves its records."""
    if isinstance(model, Pipeline) and is_plain_pipeline(model):
        early_params, early_status, train = model._solve_transforms(train, key)
        test = test._replace(x=model._features(early_params, test.x))
        swept = {path.partition(".")[2]: values for path, values in swept.items()}
        last = model.steps[-1]
        scores, status, records = record_candidates(last, swept, train, test, key, score, keep)
        if keep.params:
            shared = jax.tree.map(lambda a: jax.lax.broadcast(a, status.shape), early_params)
            records = records._replace(params=(*shared, records.params))
        return scores, jnp.maximum(early_status, status), records

    def record(candidate: Estimator) -> tuple[Array, Array, Records]:
        curves = None
        if keep.history:
            params, info, curves = solve_with_curves(candidate, Watch(train, test, score), key)
        else:
            params, info = candidate.solve(train.x, train.y, key=key, **train.keywords)
        scores = score(scored_output(candidate, params, test.x, test.offset), test)
        records = Records(params if keep.params else None, curves)
        return scores, checked_status(params, info), records

    if isinstance(model, Neural):
        return model._each(lambda candidate, _: record(candidate), swept)
    each = jax.vmap(lambda values: record(model.replace(**values)), axis_size=None if swept else 1)
    return each(swept)

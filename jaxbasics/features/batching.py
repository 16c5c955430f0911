"""Many candidates of any model, a pipeline or not, fitted and scored on one fold."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxbasics.core.estimator import (
    Estimator,
    Score,
    Scored,
    Swept,
    fit_and_score,
    is_overridden,
)
from jaxbasics.features.imputer import Imputer
from jaxbasics.features.pipeline import Pipeline
from jaxbasics.features.scalers import StandardScaler
from jaxbasics.numerics.arrays import Rows

PENALTIES = ("l1", "l2", "l1_scale", "l2_scale")  # the settings that leave the loss as it is


def is_plain_pipeline(model: Estimator) -> bool:
    """Whether the model is no more than its steps, which may then be fitted one by one."""
    return isinstance(model, Pipeline) and not is_overridden(model, "_solve_transforms")


def batches(model: Estimator, path: str) -> bool:
    """Whether one call of `score_candidates` can vary this setting."""
    if isinstance(model, Pipeline):
        # An earlier step's setting changes the features, and then there is no work to share.
        index, _, rest = path.partition(".")
        last = is_plain_pipeline(model) and int(index) == len(model.steps) - 1
        changes_steps = model._traits.reads_loss and rest not in PENALTIES
        return last and not changes_steps and batches(model.steps[-1], rest)
    return _sweeping_class(model)._batches(model, path)


def score_candidates(
    model: Estimator, swept: Swept, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
) -> Scored:
    """A pipeline's transforms are fitted once, for all the candidates of its last step."""
    if not (isinstance(model, Pipeline) and is_plain_pipeline(model)):
        return _sweeping_class(model)._sweep(model, swept, train, test, key, score)
    params, steps_status, train = model._solve_transforms(train, key)
    test = test._replace(x=model._features(params, test.x))
    swept = {path.partition(".")[2]: values for path, values in swept.items()}
    scores, status = score_candidates(model.steps[-1], swept, train, test, key, score)
    return scores, jnp.maximum(steps_status, status)


def score_alone(
    model: Estimator, train: Rows, test: Rows, key: PRNGKeyArray, score: Score
) -> tuple[Array, Array]:
    """One candidate's scores and status, by its own `solve`, with no shortcut."""
    if not (isinstance(model, Pipeline) and is_plain_pipeline(model)):
        return fit_and_score(model, train, test, key, score)
    params, steps_status, train = model._solve_transforms(train, key)
    test = test._replace(x=model._features(params, test.x))
    scores, status = fit_and_score(model.steps[-1], train, test, key, score)
    return scores, jnp.maximum(steps_status, status)


def split_steps(
    steps: tuple[Estimator, ...],
) -> tuple[tuple[Estimator, ...], tuple[Estimator, ...]]:
    """Set apart a last `Imputer` and `StandardScaler`, which a linear model can absorb."""
    count = len(steps)
    for kind in (StandardScaler, Imputer):
        if count > 0 and type(steps[count - 1]) is kind:
            count -= 1
    return steps[:count], steps[count:]


def _sweeping_class(model: Estimator) -> type[Estimator]:
    """Whose `_sweep` to use. A user's own `solve` needs the plain `vmap` of `Estimator`."""
    return Estimator if is_overridden(model, "_sweep") else type(model)

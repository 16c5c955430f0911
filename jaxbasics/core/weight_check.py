"""A quick check that a user's metric gives rows of zero weight no say.

Folds and padding are rows of zero weight, so a metric that counted them would score the wrong rows
without any sign of it. The check scores a few made-up rows twice: alone, and beside *idle* rows,
which have zero weight.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxbasics.metrics import Metric, is_built_in

# Both are prime, so that no share of the counted rows equals a share of all of them.
COUNTED_ROWS = 61
ALL_ROWS = 97
IDLE_SCALE = 10  # the idle rows' outputs are this much larger, which a maximum then notices
CLUSTERS = 3


def check_weight_is_used(metric: Metric, task: str, row_shape: tuple[int, ...]) -> None:
    """Raise if idle rows change the score. `row_shape` is that of one target, or one row of x."""
    if is_built_in(metric) or _ignores_idle_rows(metric, task, row_shape):
        return
    raise ValueError(
        f"The metric {metric.name} changes when rows of zero weight are added, so it would score "
        "padding and training rows too. Use its third argument, weight: for a mean, "
        "jnp.average(values, weights=weight), and for a maximum, jnp.where(weight > 0, values, 0)."
    )


@functools.lru_cache(maxsize=64)
def _ignores_idle_rows(metric: Metric, task: str, row_shape: tuple[int, ...]) -> bool:
    outputs, targets = _made_up_rows(task, row_shape)
    outputs[COUNTED_ROWS:] *= IDLE_SCALE
    weight = np.arange(ALL_ROWS) < COUNTED_ROWS

    def score(rows: int) -> np.ndarray:
        arguments = (np.asarray(each[:rows], np.float32) for each in (outputs, targets, weight))
        return np.asarray(metric.function(*map(jnp.asarray, arguments)))

    try:
        # The rows are constants, so the answer is known even while the caller is being traced.
        with jax.ensure_compile_time_eval(), jax.transfer_guard("allow"):
            alone, padded = score(COUNTED_ROWS), score(ALL_ROWS)
    except Exception:  # it may suit only the real rows; any fault of its own will show on those
        return True
    if alone.size != 1:  # `Metric` names that fault
        return True
    return np.allclose(alone, padded, rtol=1e-3, atol=1e-6, equal_nan=True)


def _made_up_rows(task: str, row_shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Outputs and targets of the kind that a model of this task has."""
    rng = np.random.default_rng(0)
    shape = (ALL_ROWS, *row_shape)
    if task == "classification" and row_shape:
        one_hot = rng.integers(shape[1], size=(ALL_ROWS, 1)) == np.arange(shape[1])
        # Some rows are right, however many classes there are.
        return rng.normal(size=shape) + one_hot * rng.uniform(0, 6, (ALL_ROWS, 1)), one_hot
    if task in ("classification", "multilabel"):
        return rng.normal(size=shape), rng.integers(2, size=shape)
    targets = rng.uniform(0.5, 2, shape)
    output_shape = {"clustering": (ALL_ROWS, CLUSTERS), "density": (ALL_ROWS,)}.get(task, shape)
    return rng.uniform(0.5, 2, output_shape), targets

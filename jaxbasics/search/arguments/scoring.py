"""From the `metric` argument to metrics, and from scores to a winner."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasics import metrics
from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Setting, numbers_of
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.metrics import Metric
from jaxbasics.search.arguments.grid import Candidate

DEFAULT_METRICS = {
    "regression": ("mse",),
    "classification": ("log_loss",),
    "multilabel": ("log_loss",),
    "clustering": ("silhouette", "inertia"),
    "density": ("log_likelihood",),
    "transform": ("reconstruction_error",),
}
TIE = 2e-7  # scores this close, relatively, differ only by float32's rounding


class Summary(NamedTuple):
    """Scores over the folds. Those on which no candidate has a score are left out."""

    mean: Float[np.ndarray, " candidates"]
    standard_error: Float[np.ndarray, " candidates"]


def read_metrics(
    metric: Any, model: Estimator, candidates: Sequence[Candidate] = ()
) -> tuple[Metric, ...]:
    """One or several metrics, by name or as objects. The first chooses the winner."""
    if metric is None:
        metric = model._traits.default_metrics or DEFAULT_METRICS[model.task]
    known = {m.name: m for m in vars(metrics).values() if isinstance(m, Metric)}
    suitable = sorted(name for name, m in known.items() if metrics.for_task(m, model.task))
    chosen = []
    is_several = isinstance(metric, list | tuple) and len(metric) > 0
    for given in metric if is_several else [metric]:
        found = metrics.for_task(known.get(given) if isinstance(given, str) else given, model.task)
        if found is None:
            raise ValueError(
                f"{given!r} is not a metric for {model.task}. Choose from {suitable}, or wrap "
                "your own function: jb.metrics.Metric(function, higher_is_better=...)."
            )
        chosen.append(_as_the_model_has_it(found, model, candidates))
    if len({metric.name for metric in chosen}) < len(chosen):
        raise ValueError(
            f"The metrics {chosen} repeat a name. Give each its own: Metric(..., name=...)."
        )
    return tuple(chosen)


def _as_the_model_has_it(
    metric: Metric, model: Estimator, candidates: Sequence[Candidate]
) -> Metric:
    """Give the Tweedie deviance its power, or the pinball loss its quantile.

    All candidates must be scored alike, so it is the value that they share, or else the model's.
    """
    name = {metrics.tweedie_deviance: "power", metrics.pinball: "quantile"}.get(metric, "")
    value = getattr(steps_of(model)[-1], name, None)
    if not isinstance(value, float):
        return metric
    own = [next((v for key, v in each.items() if key.endswith(name)), value) for each in candidates]
    shared = own and all(isinstance(v, int | float) and v == own[0] for v in own)
    return metrics.with_option(metric, name, float(own[0]) if shared else value)


def summarise(scores: Float[np.ndarray, "candidates folds"]) -> Summary:
    """Each candidate's mean score over the folds, and the standard error of that mean."""
    defined = ~np.isnan(scores).all(0)
    scores = scores[:, defined] if defined.any() else scores
    folds = scores.shape[1]
    with np.errstate(invalid="ignore", over="ignore"):
        spread = scores.std(1, ddof=1) if folds > 1 else np.full(len(scores), np.nan)
        return Summary(scores.mean(1), spread / np.sqrt(folds))


def choose(
    model: Estimator, candidates: list[Candidate], summary: Summary, metric: Metric, select: str
) -> int:
    """The simplest candidate that equals the best score, or for "one_se" is within its error."""
    losses = -summary.mean if metric.higher_is_better else summary.mean
    losses = np.where(np.isfinite(losses), losses, np.inf)
    best = losses.argmin()
    slack = np.nan_to_num(summary.standard_error[best]) if select == "one_se" else 0
    near = np.flatnonzero(losses <= losses[best] + slack + TIE * abs(losses[best])).tolist()
    settings = {key: model._find(key) for key in dict.fromkeys(k for c in candidates for k in c)}

    def complexity(index: int) -> list[float]:
        candidate = candidates[index]
        return [_complexity(each, candidate.get(key, each.value)) for key, each in settings.items()]

    return min(near, key=lambda index: (complexity(index), losses[index]))


def _complexity(setting: Setting, value: Any) -> float:
    """A number that is lower for a value that makes the model simpler, and 0 if none does."""
    if not setting.rule.simpler or value is None:
        return 0
    sign = 1 if setting.rule.simpler == "lower" else -1
    return sign * np.sum(numbers_of(value))


def edge_warnings(model: Estimator, candidates: list[Candidate], winner: Candidate) -> list[str]:
    """A warning for each numeric setting whose best value may lie beyond the grid."""
    messages = []
    for key, value in winner.items():
        rule = model._find(key).rule
        tried = {c[key] for c in candidates if type(c.get(key)) in (int, float)}
        # A seed is a whole number with no order: no value of it is simpler than another.
        if type(value) not in (int, float) or len(tried) < 3 or (rule.static and not rule.simpler):
            continue
        for end, limit, side in [(min, rule.at_least, "lower"), (max, rule.at_most, "higher")]:
            if value == end(tried) and value != limit and np.isfinite(float(value)):
                messages.append(
                    f"The best {key}, {value:.4g}, lies at the edge of the grid. "
                    f"Add {side} values to see whether they do better."
                )
    return messages


def incomparable(model: Estimator, candidates: list[Candidate]) -> list[str]:
    """A warning if the candidates are scored in different spaces."""
    if model.task not in ("density", "clustering") or not isinstance(model, Pipeline):
        return []
    last = f"{len(model.steps) - 1}."
    return [
        f"{key} changes the features that the {model.task} is scored on, so its values' scores "
        "cannot be compared. Fix it, and sweep the last step's settings."
        for key in dict.fromkeys(key for candidate in candidates for key in candidate)
        if not model._find(key).path.startswith(last)
        and len({repr(candidate.get(key)) for candidate in candidates}) > 1
    ]

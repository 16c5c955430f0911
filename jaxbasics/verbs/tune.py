"""The verb `tune`."""

import dataclasses
import itertools
import numbers
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasics import splits
from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Setting, Settings
from jaxbasics.data.checks import warn
from jaxbasics.data.dataset import ClassWeight, Dataset, read_dataset, watched
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.metrics import Metric
from jaxbasics.results.fitted import Fitted
from jaxbasics.search.folds import missing_classes, read_folds
from jaxbasics.search.hypergradient import Landscape, has_slope
from jaxbasics.search.leaks import leaks
from jaxbasics.search.pooling import in_shares
from jaxbasics.search.scoring import DEFAULT_METRICS, read_metrics
from jaxbasics.search.search import Search
from jaxbasics.search.stepping import FLAT, Vector, descend, scan
from jaxbasics.verbs.declared import is_pattern, overridden
from jaxbasics.verbs.default_grid import PENALTIES, weight_unit

MAX_STEPS = 30
PATIENCE = 4  # the guard gives up after this many steps without a new best
Member = Int[np.ndarray, "*features"]  # each feature's group; a lone 0 for a single value


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TuneResult:
    """Where the descent went. Step 0 is the best single value that was found before it."""

    best: dict[str, Any]  # the setting: one number, or an array with one for each feature
    labels: list[Any]  # of the groups in `share`
    path: Float[np.ndarray, "steps groups"]  # each group's value at each step
    history: Float[np.ndarray, " steps"]  # the mean held-out score at each step
    nested: Float[np.ndarray, " tried"] | None  # the guard's: on rows that the descent never saw
    metric: str
    _search: Search

    @property
    def best_score(self) -> float:
        """The descent fitted this score, so with many values it flatters. `nested` does not."""
        return float(self.history[-1])

    @cached_property
    def fitted(self) -> Fitted:
        """The model with the best setting, refitted on all rows."""
        return Fitted(**vars(self._search.fit(self.best)))

    def plot(self) -> Any:
        """The score and the values, step by step, as a Matplotlib figure."""
        from jaxbasics.plots.gradients import tuning

        return tuning(self.history, self.nested, self.path, self.labels, self.metric, *self.best)

    def __repr__(self) -> str:
        (name,), values = self.best, self.path[-1]
        upper = f" to {values.max():.4g} in" if np.ptp(values) else " kept for all"
        spread = f"{upper} {len(values)} groups" * (len(values) > 1)
        return (
            f"TuneResult({name}={values.min():.4g}{spread}, {self.metric}={self.best_score:.4g}, "
            f"{len(self.history) - 1} steps)"
        )


def tune(
    model: Estimator,
    setting: str,
    X: Any,
    y: Any = None,
    *,
    folds: Any = None,
    share: Any = None,
    steps: int | None = None,
    metric: Any = None,
    groups: Any = None,
    weight: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
) -> TuneResult:
    """Choose a positive setting by descending the gradient of the cross-validated score.

    Args:
        setting: its name, as in a grid.
        share: None for one value; "each" for one a feature; a label for each feature, where
            those with the same label share a value; or a dict from a frame's columns to labels.
        steps: the most steps to take. By default one value descends until it converges, and
            several stop where nested cross-validation finds that they begin to overfit the folds.
        metric: a smooth one from `jb.metrics`; by default mse, log loss or log-likelihood.

    The other arguments are those of `sweep`.
    """
    model, dataset = read_dataset(
        model, X, y, weight=weight, class_weight=class_weight, positive=positive
    )
    found = _read_setting(model, setting)
    if steps is not None and (not isinstance(steps, numbers.Integral) or steps < 0):
        raise ValueError(f"steps is {steps!r}. Give a whole number of zero or more, or None.")
    member, labels = _read_share(share, model, dataset)
    folds = read_folds(folds, dataset, model.task, groups, seed)
    guarded = steps is None and len(labels) > 1
    nests = _nests(folds, dataset) if guarded else []
    search = Search(model, dataset, seed, dtype, max_memory)
    asked = _read_metric(metric, model, dataset)
    descended, as_asked, pooling = in_shares(asked, dataset, folds)
    landscape = Landscape(search, found, descended)
    messages = overridden(model, dataset) + _lost_pattern(found, member)
    for message in messages + missing_classes(folds, dataset) + leaks(dataset, folds) + pooling:
        warn(message)

    start = np.full(len(labels), _best_single_value(landscape, folds))
    nested = None
    if guarded:
        losses = _nested_losses(landscape, nests, member, start)
        steps, nested = _safest_step(losses), as_asked(landscape.sign * losses.mean(1))
    walk = descend(partial(landscape.at, folds, member), start)
    points = list(itertools.islice(walk, 1 + (MAX_STEPS if steps is None else steps)))
    if not np.isfinite(points[0].loss):
        raise ValueError(
            f"The score has no finite derivative in {setting} for {model!r}. "
            "Scale the features, or use jb.sweep."
        )

    path = np.array([landscape.values(point.position) for point in points])
    return TuneResult(
        best={setting: path[-1][member] if member.ndim else path[-1].item()},
        labels=labels,
        path=path,
        history=as_asked(landscape.sign * np.array([point.loss for point in points])),
        nested=nested,
        metric=asked.name,
        _search=dataclasses.replace(search, dataset=watched(dataset)),
    )


def _lost_pattern(setting: Setting, member: Member) -> list[str]:
    """A warning if the model's penalty for each feature says something that the descent cannot."""
    if not is_pattern(setting) or (member.ndim and np.all(setting.value)):
        return []
    name = setting.field.name
    return [
        f"The model has an {name} for each feature, but tune replaces it, and penalises even a "
        f"feature that had no penalty. To scale the pattern, give jb.sweep the grid "
        f"{{{name!r}: [scale * model.{name} for scale in scales]}}."
    ]


def _first_guess(setting: Setting, dataset: Dataset) -> float:
    """The user's own value if there is one. A default penalty is meant for weights of 1."""
    value = 0.0 if setting.value is None else float(np.mean(setting.value))
    if value not in (0, setting.field.default):
        return value
    unit = weight_unit(dataset) if setting.field.name in PENALTIES else 1.0
    return unit * (value or 1.0)


def _best_single_value(landscape: Landscape, folds: Folds) -> float:
    setting = landscape.setting
    centre = np.log(_first_guess(setting, landscape.search.dataset))
    positions, losses = scan(partial(landscape.coarse, folds), centre)
    if np.isinf(losses).all():
        raise ValueError(
            f"No value of {setting.field.name} gave converged fits with a finite "
            f"{landscape.metric.name}. jb.sweep shows what goes wrong with each."
        )
    if np.ptp(losses) <= FLAT * abs(losses.min()):
        warn(f"{setting.field.name} has no effect on the held-out {landscape.metric.name}.")
    tied = positions[losses <= losses.min() + 1e-9 * abs(losses.min())]
    return tied[np.abs(tied - centre).argmin()]  # on a plateau, go no further out than need be


def _nests(folds: Folds, dataset: Dataset) -> list[tuple[Folds, Folds]]:
    """Each fold, beside the other folds cut down to its training rows."""
    train, test = map(np.asarray, folds)
    nests = []
    for outer in range(len(train)):
        inner = np.array([train, test]) * (train[outer] > 0)
        usable = (inner * dataset.weight).any(2).all(0)
        if usable.any():
            nests.append((Folds(*inner[:, usable]), Folds(train[[outer]], test[[outer]])))
    if len(nests) < 2:
        raise ValueError(
            "The guard against overfitting needs folds within the folds. Give three or more, or "
            "give `steps` to descend without it."
        )
    return nests


def _nested_losses(
    landscape: Landscape, nests: list[tuple[Folds, Folds]], member: Member, start: Vector
) -> Float[np.ndarray, "steps folds"]:
    """Descend within each fold's training rows, and score every step on its held-out rows."""

    def curve(inner: Folds, outer: Folds) -> Iterator[float]:
        for point in descend(partial(landscape.at, inner, member), start):
            yield (loss := landscape.at(outer, member, point.position).loss)
        yield from itertools.repeat(loss)

    losses = []
    for row in zip(*itertools.starmap(curve, nests), strict=True):
        losses.append(row)
        if len(losses) > min(int(np.mean(losses, 1).argmin()) + PATIENCE, MAX_STEPS):
            break
    return np.array(losses)


def _safest_step(losses: Float[np.ndarray, "steps folds"]) -> int:
    """The step with the largest gain over the start, after taking off its standard error."""
    with np.errstate(invalid="ignore"):  # a failed fit has an infinite loss
        gain = losses[:1] - losses
        assured = gain.mean(1) - gain.std(1, ddof=1) / np.sqrt(gain.shape[1])
    return int(np.where(np.isfinite(assured), assured, 0).argmax())


def _read_setting(model: Estimator, key: str) -> Setting:
    if not isinstance(key, str):
        raise ValueError(
            f'tune takes the name of one setting, such as "l2", not {key!r}. Tune each in turn, '
            "or give jb.sweep a grid of them all."
        )
    setting = model._find(key)
    if setting.rule.static or isinstance(setting.value, Settings):
        raise ValueError(f"{key} is not a continuous setting, so it has no gradient. Use jb.sweep.")
    return setting


def _read_metric(metric: Any, model: Estimator, dataset: Dataset) -> Metric:
    own = model._traits.default_metrics if model.task == "regression" else ()
    chosen, *others = read_metrics(metric or (own or DEFAULT_METRICS[model.task])[0], model)
    if others or (metric and dataset.y is not None and not has_slope(chosen, dataset.y)):
        raise ValueError(
            f"tune descends one smooth metric, such as log_loss or mse, not {metric!r}. "
            "For one that counts or ranks rows, use jb.sweep."
        )
    return chosen


def _read_share(share: Any, model: Estimator, dataset: Dataset) -> tuple[Member, list[Any]]:
    if share is None:
        return np.array(0), [None]
    features, schema = _count_features(model, dataset), dataset.schema
    if isinstance(share, str) and share == "each":
        named = schema and len(schema.feature_names) == features
        return np.arange(features), list(schema.feature_names if named else range(features))  # type: ignore[union-attr]
    if isinstance(share, Mapping):
        columns = schema.columns if schema else ()
        if not schema or (absent := [c.name for c in columns if c.name not in share]):
            raise ValueError(
                "A dict as share needs X to be a frame, and a label for each of its columns."
                + (f" It lacks {absent}." if schema else "")
            )
        share = [share[column.name] for column in columns for _ in column.feature_names]
    if np.shape(share) == dataset.x.shape[1:]:  # a column's bends take its label
        for step in steps_of(model):
            if isinstance(step, SplineFeatures):
                share = np.asarray(share)[step._sources(len(share))]
    if np.shape(share) != (features,):
        given = f"has {len(share)} labels" if np.ndim(share) == 1 else f"is {share!r}"
        raise ValueError(
            f'share {given}, but the last step sees {features} features. Give None, "each", or '
            "one label for each feature; for a frame with categories, a dict by column."
        )
    member = splits.codes(share)
    return member, np.asarray(share)[np.unique(member, return_index=True)[1]].tolist()


def _count_features(model: Estimator, dataset: Dataset) -> int:
    x = dataset.x
    if isinstance(model, Pipeline) and len(model.steps) > 1:
        steps = Pipeline(*model.steps[:-1])
        shape = jax.ShapeDtypeStruct(x.shape, np.float32)
        x = jax.eval_shape(lambda x, y: steps.apply(steps.solve(x, y)[0], x), shape, dataset.y)
    return x.shape[-1]

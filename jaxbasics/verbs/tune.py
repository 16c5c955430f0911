"""The verb `tune`: gradient descent on a cross-validated score.

It scans a wide grid for the best single value of the setting, and descends from there. With a value
for each of many features the descent can overfit the folds, so nested cross-validation first finds
how many steps help. The scan and the descent themselves are in `search/tuning/`.
"""

import dataclasses
import itertools
import numbers
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxbasics import splits
from jaxbasics.core.crossval import Folds
from jaxbasics.core.estimator import Estimator
from jaxbasics.core.settings import Setting, Settings, numbers_of
from jaxbasics.data.checks import warn
from jaxbasics.data.dataset import ClassWeight, Dataset, read_dataset, watched
from jaxbasics.data.names import for_dataset
from jaxbasics.features.pipeline import Pipeline, steps_of
from jaxbasics.features.splines import SplineFeatures
from jaxbasics.metrics import Metric
from jaxbasics.results.fitted import Fitted
from jaxbasics.search.arguments.folds import (
    missing_classes,
    read_folds,
    refit_warnings,
    without_test_rows,
)
from jaxbasics.search.arguments.leaks import leaks
from jaxbasics.search.arguments.scoring import DEFAULT_METRICS, read_metrics
from jaxbasics.search.pooling import in_shares
from jaxbasics.search.search import Search
from jaxbasics.search.tuning.hypergradient import Landscape, has_slope
from jaxbasics.search.tuning.stepping import FLAT, Vector, descend, scan
from jaxbasics.verbs.declared import how_to_scale, is_pattern, overridden
from jaxbasics.verbs.default_grid import PENALTIES, weight_unit

MAX_STEPS = 30
PATIENCE = 4  # nested cross-validation stops after this many steps without a new best
TIE = 1e-9  # scanned losses that differ by less than this share are equal but for rounding
Member = Int[np.ndarray, "*features"]  # each feature's group; a lone 0 for a single value


class Nest(NamedTuple):
    """One outer fold of nested cross-validation, and the folds within its training rows."""

    inner: Folds
    outer: Folds


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TuneResult:
    """What `jb.tune` returns. Step 0 is the best single value, from which the descent started.

    Attributes:
        best: the setting by name: one number, or an array with one for each feature.
        labels: the names of the groups in `share`.
        path: each group's value at each step.
        history: the mean held-out score at each step.
        nested: the score at each step that was tried, on rows that the descent never saw. It is
            None if `steps` was given, or if there is only one value.
        metric: the name of the metric.
    """

    best: dict[str, Any]
    labels: list[Any]
    path: Float[np.ndarray, "steps groups"]
    history: Float[np.ndarray, " steps"]
    nested: Float[np.ndarray, " tried"] | None
    metric: str
    _search: Search
    _folds: Folds

    @property
    def best_score(self) -> float:
        """The last step's score. With many values it is optimistic, and `nested` is not."""
        return float(self.history[-1])

    @cached_property
    def fitted(self) -> Fitted:
        """The model with the best setting, refitted on all rows, as in a sweep."""
        for message in refit_warnings(self._folds):
            warn(f"{message} For a model that has not, fit the best setting on the training rows.")
        return Fitted(**vars(self._search.fit(self.best)))

    def plot(self) -> Any:
        """The score and the values, step by step, as a Matplotlib figure."""
        from jaxbasics.plots.gradients import tuning

        return tuning(self.history, self.nested, self.path, self.labels, self.metric, *self.best)

    def __repr__(self) -> str:
        (name,) = self.best
        values = self.path[-1]
        if len(values) == 1:
            spread = ""
        elif np.ptp(values):
            spread = f" to {values.max():.4g} in {len(values)} groups"
        else:
            spread = f" kept for all {len(values)} groups"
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
    exposure: Any = None,
    offset: Any = None,
    class_weight: ClassWeight = None,
    positive: Any = None,
    seed: int = 0,
    dtype: Any = None,
    max_memory: int | None = None,
) -> TuneResult:
    """Choose a positive setting by descending the gradient of the cross-validated score.

    Unlike a grid, a gradient can choose many values at once, such as a penalty for each feature.

    Args:
        model: an estimator or a `jb.Pipeline`.
        setting: the name of a continuous setting, as in a grid.
        X: the features, as in `fit`.
        y: the targets, as in `fit`.
        share: which features share a value. None gives one value to all, and "each" gives every
            feature its own. A list has a label for each feature, and a dict has one for each of a
            frame's columns; those with the same label share a value.
        steps: the most steps to take. By default one value descends until it converges, and
            several stop where nested cross-validation finds that they begin to overfit the folds.
        metric: a smooth one from `jb.metrics`; by default mse, log loss or log-likelihood.

    The other arguments are those of `sweep`.

    Returns:
        A `TuneResult`. Its `best` holds the setting, `fitted` is the model refitted with it, and
        `plot()` shows the descent.

    >>> import jaxbasics as jb
    >>> X, y = jb.load_example("diabetes")
    >>> result = jb.tune(jb.LinearRegression(), "l2", X, y, steps=2)
    >>> list(result.best), result.metric
    (['l2'], 'mse')
    """
    model, dataset = read_dataset(
        model,
        X,
        y,
        weight=weight,
        exposure=exposure,
        offset=offset,
        class_weight=class_weight,
        positive=positive,
    )
    as_given = _read_setting(model, setting)
    model = for_dataset(model, dataset)  # columns' names become positions
    found = model._find(setting)
    if steps is not None and (not isinstance(steps, numbers.Integral) or steps < 0):
        raise ValueError(f"steps is {steps!r}. Give a whole number of zero or more, or None.")
    member, labels = _read_share(share, model, dataset)
    dataset = without_test_rows(dataset, folds)
    folds = read_folds(folds, dataset, model.task, groups, seed)
    guarded = steps is None and len(labels) > 1
    nests = _nests(folds, dataset) if guarded else []
    search = Search(model, dataset, seed, dtype, max_memory)
    asked = _read_metric(metric, model, dataset)
    descended, as_asked, pooling = in_shares(asked, dataset, folds)
    landscape = Landscape(search, found, descended)
    messages = overridden(model, dataset) + _lost_pattern(as_given, member)
    for message in messages + missing_classes(folds, dataset) + leaks(dataset, folds) + pooling:
        warn(message)

    start = np.full(len(labels), _best_single_value(landscape, folds))
    nested = None
    if guarded:
        losses = _nested_losses(landscape, nests, member, start)
        steps = _safest_step(losses)
        nested = as_asked(landscape.sign * losses.mean(1))
    most_steps = MAX_STEPS if steps is None else steps
    walk = descend(partial(landscape.at, folds, member), start)
    points = list(itertools.islice(walk, 1 + most_steps))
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
        _folds=folds,
    )


def _lost_pattern(setting: Setting, member: Member) -> list[str]:
    """A warning if the model's penalty for each feature says something that the descent cannot."""
    if not is_pattern(setting) or (member.ndim and np.all(numbers_of(setting.value))):
        return []
    name = setting.field.name
    return [
        f"The model has an {name} for each feature, but tune replaces it, and penalises even a "
        f"feature that had no penalty. {how_to_scale(setting)}"
    ]


def _first_guess(setting: Setting, dataset: Dataset) -> float:
    """The user's own value if there is one. A default penalty is meant for weights of 1."""
    value = 0.0 if setting.value is None else float(np.mean(setting.value))
    if value not in (0, setting.field.default):
        return value
    unit = weight_unit(dataset) if setting.field.name in PENALTIES else 1.0
    return unit * (value or 1.0)


def _best_single_value(landscape: Landscape, folds: Folds) -> float:
    """The logarithm of the best value to give all the features alike, found by a scan."""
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
    tied = positions[losses <= losses.min() + TIE * abs(losses.min())]
    return tied[np.abs(tied - centre).argmin()]  # on a plateau, go no further out than need be


def _nests(folds: Folds, dataset: Dataset) -> list[Nest]:
    """Each fold, beside the other folds cut down to its training rows."""
    train, test = map(np.asarray, folds)
    nests = []
    for outer in range(len(train)):
        inner = np.array([train, test]) * (train[outer] > 0)
        usable = (inner * dataset.weight).any(2).all(0)
        if usable.any():
            outer_fold = Folds(train[[outer]], test[[outer]])
            nests.append(Nest(inner=Folds(*inner[:, usable]), outer=outer_fold))
    if len(nests) < 2:
        raise ValueError(
            "The guard against overfitting needs folds within the folds. Give three or more, or "
            "give `steps` to descend without it."
        )
    return nests


def _nested_losses(
    landscape: Landscape, nests: list[Nest], member: Member, start: Vector
) -> Float[np.ndarray, "steps folds"]:
    """Descend within each fold's training rows, and score every step on its held-out rows."""

    def curve(inner: Folds, outer: Folds) -> Iterator[float]:
        for point in descend(partial(landscape.at, inner, member), start):
            loss = landscape.at(outer, member, point.position).loss
            yield loss
        yield from itertools.repeat(loss)  # this descent has ended, but the others may go on

    losses = []
    for row in zip(*itertools.starmap(curve, nests), strict=True):
        losses.append(row)
        best_step = int(np.mean(losses, 1).argmin())
        if len(losses) > min(best_step + PATIENCE, MAX_STEPS):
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
    """Each feature's group as a number, and each group's label."""
    if share is None:
        return np.array(0), [None]
    features = _count_features(model, dataset)
    schema = dataset.schema
    if isinstance(share, str) and share == "each":
        if schema and len(schema.feature_names) == features:
            return np.arange(features), list(schema.feature_names)
        return np.arange(features), list(range(features))
    if isinstance(share, Mapping):
        columns = schema.columns if schema else ()
        absent = [column.name for column in columns if column.name not in share]
        if not schema or absent:
            raise ValueError(
                "A dict as share needs X to be a frame, and a label for each of its columns."
                + (f" It lacks {absent}." if schema else "")
            )
        share = [share[column.name] for column in columns for _ in column.feature_names]
    if np.shape(share) == dataset.x.shape[1:]:  # a column's spline features take its label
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
    """How many features reach the last step. Only shapes are traced, so nothing is fitted."""
    x = dataset.x
    if isinstance(model, Pipeline) and len(model.steps) > 1:
        steps = Pipeline(*model.steps[:-1])
        shape = jax.ShapeDtypeStruct(x.shape, np.float32)
        x = jax.eval_shape(lambda x, y: steps.apply(steps.solve(x, y)[0], x), shape, dataset.y)
    return x.shape[-1]

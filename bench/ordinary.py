"""Seeded ordinary problems for the linear models, among which `bench.cliffs` looks for slow ones.

`draw(seed)` makes a problem, and `run(problem)` is the call that a user of jaxbasics would write.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

import jaxbasics as jb

MODELS = {
    "squared": "LinearRegression",
    "logistic": "LogisticRegression",
    "softmax": "LogisticRegression",
    "poisson": "PoissonRegression",
    "gamma": "GammaRegression",
    "tweedie": "TweedieRegression",
    "huber": "HuberRegression",
    "quantile": "QuantileRegression",
    "svm": "LinearSVM",
}
FAMILIES = [*MODELS, "squared", "logistic", "softmax"]  # the common ones come up twice as often
# A family is drawn only with the penalties that its peer offers.
PENALTIES = {"huber": ["l2"], "quantile": ["l1"], "svm": ["l2"]}
USUAL_PENALTIES = ["l2", "l2", "l1", "l1", "elastic"]

# Each is the range of the rows, and of the features.
SHAPES = {
    "small": ((60, 1000), (3, 40)),
    "tall": ((3000, 60_000), (5, 60)),
    "square": ((400, 3000), (40, 300)),
    "wide": ((50, 300), (300, 3000)),
    "sparse": ((200, 8000), (100, 5000)),
    "categories": ((1000, 20_000), (2, 12)),
}
MOST_CELLS = 2_000_000  # rows × features × classes of a dense table, so that a run takes seconds
MOST_SPARSE_COEFFICIENTS = 10_000
MOST_ROWS_FOR_MANY_FOLDS = 2000
ROWS_A_CLASS = 15  # at least, on average


class Problem(NamedTuple):
    seed: int
    description: str
    family: str
    settings: dict[str, float]  # of the model; for a single fit they include its penalties
    grid: Any  # as `jb.sweep` takes it, so None is the default grid
    x: Any  # an array, a CSR array, or a frame whose last columns are categorical
    y: np.ndarray
    scaled: bool  # whether a StandardScaler comes first
    folds: np.ndarray | None  # each row's fold, or None for a single fit


class Outcome(NamedTuple):
    best_score: float | None = None  # the best mean held-out score of a sweep
    candidates: list[dict[str, float]] | None = None
    unconverged: int = 0  # fits


def model_of(problem):
    model = getattr(jb, MODELS[problem.family])(**problem.settings)
    return jb.Pipeline(jb.StandardScaler(), model) if problem.scaled else model


def run(problem):
    """One fit, or a sweep and its refit."""
    model = model_of(problem)
    if problem.folds is None:
        fitted = jb.fit(model, problem.x, problem.y)
        return Outcome(unconverged=int(fitted.status != "converged"))
    result = jb.sweep(model, problem.grid, problem.x, problem.y, folds=problem.folds)
    _ = result.fitted
    return Outcome(result.best_score, result.candidates, int((result.status != "converged").sum()))


def draw(seed):
    rng = np.random.default_rng(seed)
    family = _pick(rng, FAMILIES)
    penalty = _pick(rng, PENALTIES.get(family, USUAL_PENALTIES))
    shape = _pick(rng, list(SHAPES))
    classes = _draw_classes(rng, family)

    x, signal, table_words = _draw_table(rng, shape, classes)
    y, unit = _draw_targets(rng, family, signal)
    scaled = rng.random() < (0.3 if shape == "sparse" else 0.75)
    if scaled and isinstance(x, np.ndarray) and rng.random() < 0.5:
        x = (x + rng.normal(0, 3, x.shape[1])) * 10 ** rng.uniform(-2, 3, x.shape[1])
        table_words += " in mixed units"

    settings = _draw_settings(rng, family, unit)
    penalties, grid, grid_words = _draw_grid(rng, family, penalty, y, settings)
    folds = None
    if grid_words != "one fit":
        may_leave_one_out = (family, penalty) == ("squared", "l2") and isinstance(x, np.ndarray)
        folds = _draw_folds(rng, y, bool(classes), may_leave_one_out and not scaled)

    words = [family, *(f"{name}={value:g}" for name, value in settings.items()), penalty]
    words += [f"{signal.shape[1]} classes"] if signal.shape[1] > 1 else []
    words += [table_words, "scaled" if scaled else "unscaled", grid_words]
    words += [f"y × {unit:g}"] if unit != 1 else []
    words += [] if folds is None else [f"{folds.max() + 1} folds"]
    return Problem(seed, ", ".join(words), family, settings | penalties, grid, x, y, scaled, folds)


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _log_uniform(rng, low, high):
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_classes(rng, family):
    """Their number, which is 0 for a regression."""
    choices = {"logistic": [2], "softmax": [3, 3, 4, 5, 10, 10, 30, 100], "svm": [2, 2, 2, 3, 6]}
    return _pick(rng, choices.get(family, [0]))


def _draw_table(rng, shape, classes):
    """The table, a signal of unit variance for each output, and their description."""
    rows, features = (_log_uniform(rng, *bounds) for bounds in SHAPES[shape])
    if rows < ROWS_A_CLASS * classes:
        classes = max(rows // ROWS_A_CLASS, 3)
    outputs = classes if classes > 2 else 1

    if shape == "sparse":
        features = min(features, MOST_SPARSE_COEFFICIENTS // outputs)
        x = _word_counts(rng, rows, features)
        words = f"sparse {rows} × {features} with {x.nnz // rows} a row"
    else:
        shrinkage = min(MOST_CELLS / (rows * features * outputs), 1)
        if rows > features:
            rows = max(int(rows * shrinkage), ROWS_A_CLASS * classes)
        else:
            features = int(features * shrinkage)
        correlation = _pick(rng, [0, 0, 0.5, 0.9])
        own, common = rng.normal(size=(rows, features)), rng.normal(size=(rows, 1))
        x = (1 - correlation) ** 0.5 * own + correlation**0.5 * common
        words = f"{rows} × {features}" + (f" correlated {correlation}" if correlation else "")

    coef = rng.normal(size=(features, outputs))
    coef[_pick(rng, [10, 50, features]) :] = 0
    signal = x @ coef
    if shape == "categories":
        levels = [_log_uniform(rng, 5, min(rows // 20, 1500)) for _ in range(rng.integers(1, 4))]
        x = pd.DataFrame(x).add_prefix("amount")
        for index, count in enumerate(levels):
            codes = rng.choice(count, rows, p=_zipf(count, 0.7))
            x[f"category{index}"] = pd.Categorical([f"level{code}" for code in codes])
            signal = signal + rng.normal(size=(count, outputs))[codes]
        words += f" and categories of {'+'.join(map(str, levels))}"
    return x, (signal - signal.mean(0)) / signal.std(), words


def _zipf(count, exponent):
    frequency = np.arange(1, count + 1) ** -exponent
    return frequency / frequency.sum()


def _word_counts(rng, rows, features):
    """The logarithms of counts, in columns of which a few are common and most are rare."""
    row = np.repeat(np.arange(rows, dtype=np.int32), _pick(rng, [5, 15, 40]))
    column = rng.choice(features, len(row), p=_zipf(features, 0.8)).astype(np.int32)
    counts = sparse.csr_array((np.ones(len(row)), (row, column)), (rows, features))
    return counts.log1p()


def _draw_targets(rng, family, signal):
    """y, and the unit that it was multiplied by."""
    rows, outputs = signal.shape
    strength = _pick(rng, [1, 2, 4])
    if outputs > 1:
        y = (strength * signal + rng.gumbel(size=signal.shape)).argmax(1)
        y[: 4 * outputs] = np.arange(4 * outputs) % outputs  # every fold trains on every class
        return y, 1
    signal = signal[:, 0]
    if family in ("logistic", "svm"):
        y = (strength * signal + rng.logistic(size=rows) > _pick(rng, [0, 0, 3])).astype(int)
        y[:10] = np.arange(10) % 2
        return y, 1

    mean = np.exp(np.clip(strength * signal / 4, -4, 4))
    if family == "poisson":
        return rng.poisson(mean * _pick(rng, [0.2, 1, 20])).astype(float), 1
    unit = _pick(rng, [1, 1, 1, 0.01, 100, 10_000])
    if family == "gamma":
        return unit * rng.gamma(2, mean / 2), unit
    if family == "tweedie":
        return unit * rng.gamma(2 * rng.poisson(mean), 0.5), unit
    noise = rng.normal(size=rows) if family == "squared" else rng.standard_t(3, rows)
    return unit * (strength * signal + noise + _pick(rng, [0, 10])), unit


def _draw_settings(rng, family, unit):
    if family == "huber":  # many users leave delta at its default, whatever the units
        return {"delta": 1.345 * _pick(rng, [1, unit])}
    if family == "quantile":
        return {"quantile": _pick(rng, [0.5, 0.5, 0.1, 0.9])}
    return {"power": 1.5} if family == "tweedie" else {}


def _draw_grid(rng, family, penalty, y, settings):
    """The model's own penalties, the grid, and its description."""
    slope, curvature = _typical_slope_and_curvature(family, y, settings)
    count = _pick(rng, [5, 10, 20, 50])
    l2 = curvature * np.logspace(4, -2, count)
    # At the top, a feature that is only noise would stay out.
    l1 = slope * len(y) ** 0.5 * np.geomspace(3, _pick(rng, [0.3, 0.03]), count)

    kind = _pick(rng, ["one fit", "default grid", "path", "path"])
    if kind == "one fit":
        own_l2 = 0.0 if penalty == "l1" else curvature * _pick(rng, [0.1, 1, 10])
        own_l1 = {} if penalty == "l2" else {"l1": float(l1[count // 2])}
        return {"l2": float(own_l2), **own_l1}, None, kind
    if penalty == "elastic" and kind == "default grid":  # the default grid varies only l1
        return {"l1": 1.0, "l2": float(curvature)}, None, kind
    if penalty == "elastic":
        grid = {"l1": np.geomspace(l1[0], l1[-1], 10), "l2": curvature * np.logspace(2, 0, 3)}
        return {}, grid, "grid of 10 × 3"
    penalties = {"l1": 1.0, "l2": 0.0} if penalty == "l1" else {}
    if kind == "default grid":
        return penalties, None, kind
    return penalties, {penalty: l1 if penalty == "l1" else l2}, f"path of {count}"


def _typical_slope_and_curvature(family, y, settings):
    """Of one row's loss. They are the units of l1 and of l2."""
    if family in ("logistic", "softmax", "svm"):
        return 0.3, 1.0
    if family == "quantile":
        return 0.3, 1 / y.std()
    if family == "huber":
        slope = min(settings["delta"], y.std())
        return slope, slope / y.std()
    power = {"squared": 0, "poisson": 1, "gamma": 2}.get(family, settings.get("power"))
    mean = abs(y).mean()
    return y.std() * mean ** (1 - power) if power else y.std(), mean ** (2 - power) if power else 1


def _draw_folds(rng, y, stratified, may_leave_one_out):
    is_short = len(y) <= MOST_ROWS_FOR_MANY_FOLDS
    count = _pick(rng, [3, 5, 5, 5, 5, 10, 10, 20] if is_short else [3, 5, 5, 5])
    if may_leave_one_out and is_short and rng.random() < 0.5:
        count = len(y)
    order = rng.permutation(len(y))
    if stratified:
        order = order[np.argsort(y[order], kind="stable")]
    folds = np.empty(len(y), int)
    folds[order] = np.arange(len(y)) % count
    return folds

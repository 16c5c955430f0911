"""Checks of a model's settings, and warnings about how its fits ended."""

import numbers
import os
import sys
import warnings
from types import FrameType
from typing import Any

import numpy as np
from jax._src.xla_bridge import backends_are_initialized  # every public way would start them
from jaxtyping import Int

from jaxbasics import losses
from jaxbasics.core.estimator import LABELLED, Estimator, Status
from jaxbasics.core.settings import Setting, numbers_of
from jaxbasics.features.pipeline import not_an_estimator, steps_of
from jaxbasics.linear.model import Linear
from jaxbasics.models.networks.network import Network


class FitWarning(UserWarning):
    """A fit or a sweep gave an answer, but one that deserves a second look.

    The message names the cause and a remedy: for example, a fit stopped at its step limit, or a
    column was set aside. Python's `warnings` module can silence these, or make errors of them:

    >>> import warnings
    >>> import jaxbasics as jb
    >>> with warnings.catch_warnings(action="error", category=jb.FitWarning):
    ...     fitted = jb.fit(jb.LogisticRegression(l2=0), [[0], [1]], jb.soft_labels([0.2, 0.9]))
    """


def warn(message: str) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and _is_ours(frame):
        frame = frame.f_back
        level += 1
    warnings.warn(message, FitWarning, stacklevel=level)


def _is_ours(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))  # code run by `exec` may have no name
    return module.startswith(("jaxbasics.", "functools"))


_forked_after_jax_started = False


def _note_fork() -> None:
    global _forked_after_jax_started
    _forked_after_jax_started = backends_are_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def check_not_forked() -> None:
    """A fork copies JAX's queues but not the threads that serve them, so any work would hang."""
    if _forked_after_jax_started:
        raise RuntimeError(
            "This process was forked from one that had already used JAX, which cannot work after "
            'a fork. Start workers with multiprocessing.get_context("spawn"), or use threads.'
        )


def check_model(model: Estimator) -> None:
    if not isinstance(model, Estimator):
        raise ValueError(f"The model must be a jaxbasics estimator. {not_an_estimator(model)}")
    for setting in model._settings():
        check_setting(setting, setting.value)


def check_setting(setting: Setting, value: object) -> None:
    """Refuse a value that breaks the setting's rule."""
    name, rule = setting.field.name, setting.rule
    if rule.choices is not None and value not in rule.choices:
        raise ValueError(f"{name} is {value!r}. Choose one of {list(rule.choices)}.")
    possible_limits = [
        ("at least", rule.at_least, np.greater_equal),
        ("above", rule.above, np.greater),
        ("at most", rule.at_most, np.less_equal),
        ("below", rule.below, np.less),
    ]
    limits = [(words, limit, holds) for words, limit, holds in possible_limits if limit is not None]
    if not limits or (value is None and setting.field.default is None):
        return
    values = np.asarray(numbers_of(value))
    # A static setting with limits is a count, unless its default says otherwise.
    whole = rule.static and not isinstance(setting.field.default, float)
    if values.size and values.dtype.kind not in ("iu" if whole else "iuf"):
        wanted = "a whole number" if whole else "a number"
        raise ValueError(f"{name} is {value!r}. Give {wanted}.")
    for words, limit, holds in limits:
        good = np.isfinite(values) & holds(values, limit)
        if not good.all():
            bad = values[~good].flat[0]
            shown = f"negative: {bad:g}" if bad < 0 else f"{bad:g}"
            raise ValueError(f"{name} is {shown}. Give a finite value that is {words} {limit:g}.")


def check_rows(model: Estimator, rows: int, where: str) -> None:
    if rows < model._traits.fewest_rows:
        raise ValueError(
            f"{model!r} needs at least {model._traits.fewest_rows} rows, but {where} has {rows}. "
            "Choose a smaller model, or give more rows."
        )


def check_targets(model: Estimator, y: Any, swept: dict[str, np.ndarray] | None = None) -> None:
    """Refuse a target that the loss has no value for, and a swept setting that the loss ignores."""
    last = steps_of(model)[-1]
    if last.task in LABELLED and _needs_hard_labels(last, y.shape) and (y % 1).any():
        raise ValueError(
            f"The loss of {last!r} needs each row to be wholly of one class, but y holds soft "
            "labels. Use a cross-entropy that takes shares, such as the default loss."
        )
    if not isinstance(last, Linear):
        return
    varied = {path.rpartition(".")[2]: values for path, values in (swept or {}).items()}
    if "gamma" in varied and last._loss.setting is None:
        raise ValueError(
            "The grid varies gamma, which any loss but the focal one ignores. "
            "Set loss='focal', or drop gamma."
        )
    if last._loss.link != "log":
        return
    # From the gamma's power of 2 upward, a Tweedie distribution has no mass at zero.
    positive = np.max(varied.get("power", last._loss.variance_power)) >= 2
    outside = y <= 0 if positive else y < 0
    if outside.any():
        raise ValueError(
            f"{last!r} takes targets {'above zero' if positive else 'of zero or more'}, but y has "
            f"{outside.sum()} others, the first at row {np.argwhere(outside)[0, 0]}: "
            f"{y[outside][0]:g}. Drop those rows, or use "
            + ("TweedieRegression with a power below 2." if y.min() == 0 else "LinearRegression.")
        )


def _needs_hard_labels(model: Estimator, shape: tuple[int, ...]) -> bool:
    if isinstance(model, Network):
        return model._needs_hard_labels(shape)
    return isinstance(model, Linear) and model._loss.function in (losses.focal, losses.hinge)


def check_seed(seed: int) -> np.uint32:
    if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**32:
        raise ValueError(f"seed is {seed!r}. Give a whole number from 0 to 2**32 - 1.")
    return np.uint32(seed)


def trouble(model: Estimator, status: Int[np.ndarray, "..."]) -> list[str]:
    """One message for each way in which these fits went wrong, with the count and the remedy."""
    is_batch = status.ndim > 0
    outcomes = {
        Status.DEGENERATE: "had no proper optimum",
        Status.STEP_LIMIT: "stopped at the step limit before converging",
        Status.NOT_FINITE: "diverged or were not finite" if is_batch else "diverged (not finite)",
    }
    messages = []
    for kind, outcome in outcomes.items():
        count = np.count_nonzero(status == kind)
        if count:
            subject = f"{count} of {status.size} fits" if is_batch else "The fit"
            messages.append(f"{subject} {outcome}. {model._advice(kind)}")
    return messages

"""Which standard errors a fitted model has, read from its facts; or why it has none."""

from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxbasics.core.estimator import Status
from jaxbasics.data.sampling import ErrorKind, check_error_kind
from jaxbasics.engine.covariance import Covariance
from jaxbasics.engine.inference import FEW_COEFFICIENTS
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.storage.learned import Learned

Kind = Literal["classical", "robust", "clustered"]
ByTerm = Float[np.ndarray, "targets terms"]  # the intercept first, even if the model has none


class Uncertainty(NamedTuple):
    kind: Kind
    freedom: float  # of Student's t; infinite where the variance is known
    standard_error: ByTerm
    covariances: list[Covariance]  # one for each target, or none if the fit did not keep them
    objection: str | None  # why the theory of standard errors does not cover this fit


def terms_of(fitted: Learned) -> ByTerm:
    return np.c_[np.atleast_1d(fitted.intercept), np.atleast_2d(fitted.coef)].astype(float)


def has_two_classes(fitted: Learned) -> bool:
    return fitted.classes is not None and len(fitted.classes) == 2


def read_uncertainty(fitted: Learned, errors: ErrorKind = None) -> Uncertainty:
    """A linear model's standard errors, by default of the kind that the fit was asked for."""
    check_error_kind(errors)
    facts = fitted.facts
    last = steps_of(fitted.model)[-1]
    was_robust = bool(facts.get("is_robust", False))
    is_robust = was_robust if errors is None else errors == "robust"
    kind: Kind = "classical"
    if is_robust:
        kind = "clustered" if "group_count" in facts else "robust"
    covariances = _covariances(fitted, is_robust)

    objection = _objection(fitted, last, kind)
    if objection:
        standard_error = np.full(terms_of(fitted).shape, np.nan)
    elif is_robust == was_robust:
        standard_error = np.atleast_2d(facts["standard_error"]).astype(float)
    elif covariances:
        standard_error = np.array([each.errors() for each in covariances])
    else:
        raise ValueError(
            f"This fit kept no {errors} errors, since it has over {FEW_COEFFICIENTS} coefficients "
            f'or was saved by an earlier release. Fit it again with errors="{errors}".'
        )
    return Uncertainty(kind, _freedom(fitted, last, kind), standard_error, covariances, objection)


def usable_uncertainty(fitted: Learned) -> Uncertainty | None:
    """Any model's standard errors, or None unless it has both them and their covariances."""
    if "covariance_axes" not in fitted.facts:
        return None
    found = read_uncertainty(fitted)
    return found if found.covariances and not found.objection else None


def _covariances(fitted: Learned, is_robust: bool) -> list[Covariance]:
    middles = fitted.facts.get("covariance_sandwich" if is_robust else "covariance_scale", ())
    eps = float(np.finfo(fitted.dtype).eps)
    found = []
    for target, middle in enumerate(middles):
        axes, gain = fitted.facts["covariance_axes"], fitted.facts["covariance_gain"]
        own = target % len(axes)  # the targets of least squares share theirs
        found.append(Covariance(axes[own], gain[own], middle, eps))
    return found


def _freedom(fitted: Learned, last: Any, kind: Kind) -> float:
    """The degrees of freedom of Student's t, for this kind of standard error."""
    if kind == "clustered":
        return float(fitted.facts["group_count"] - 1)
    if kind == "robust":
        return float(fitted.facts.get("residual_rows", np.nan))
    if last._loss.has_dispersion:
        return float(fitted.facts.get("degrees_of_freedom", np.nan))
    return np.inf


def _objection(fitted: Learned, last: Any, kind: Kind) -> str | None:
    """Why the usual theory of standard errors does not cover this fit, or None if it does."""
    status = Status(np.asarray(fitted.info.status).item())
    facts = fitted.facts
    if not last._loss.is_likelihood:
        return (
            "this loss is not a likelihood. Use LinearRegression or LogisticRegression(l2=0) with "
            "its default loss, or a Poisson, Gamma or Tweedie regression."
        )
    if penalties := [name for name in ("l2", "l1") if np.any(getattr(last, name, None))]:
        return (
            "the fit is penalised. A penalty pulls the coefficients towards zero, so tests and "
            f"intervals around them would mislead. Refit with {'=0 and '.join(penalties)}=0."
        )
    if last._penalty_or_bounds is not None:
        return (
            "the fit has bounds or a penalty, under which a coefficient's error is not normal. "
            "Refit without lower, upper and penalty."
        )
    if fitted.classes is not None and not has_two_classes(fitted):
        return (
            "adding one number to every class's coefficient changes no softmax probability, so no "
            "single coefficient is determined. Fit two classes at a time."
        )
    if not isinstance(last.solver, AutoSolver):
        return (
            "gradient descent stops after its steps, whether or not it has converged. "
            "Refit with the default solver."
        )
    if "standard_error" not in facts and not on_engine(fitted.model):
        return (
            "a subclass has its own objective, solve or apply, so the fit may not maximise the "
            "likelihood. Refit with the class that it derives from."
        )
    if "standard_error" not in facts:
        return (
            "the fit has no more rows than coefficients, or class weights (which are not counts), "
            "or thousands of sparse features, or its rows on several devices. Refit with jb.fit, "
            "without these."
        )
    if facts.get("residual_rows", 1) <= 0 and kind != "classical":
        return "there are no more rows than coefficients. Use fewer features, or more rows."
    if not facts["degrees_of_freedom"] > 0 and kind == "classical":
        return (
            "there are no more rows than coefficients. A weight counts as that many rows. Use "
            'fewer features or more rows, or for weights that are not counts, errors="robust".'
        )
    if kind == "clustered" and facts["group_count"] < 2:
        return 'all the rows are in one group. Give several groups, or use errors="classical".'
    if status > Status.DEGENERATE:
        return f"the fit has not converged ({status.label}). {fitted.model._advice(status)}"
    if status == Status.DEGENERATE and last._traits.log_link:
        return f"the likelihood has no maximum. {fitted.model._advice(status)}"
    if status == Status.DEGENERATE or np.isinf(facts["standard_error"]).any():
        return (
            "the classes are separable, in all rows or some, so the likelihood has no maximum and "
            "some coefficients grow without bound. Drop or merge the features that separate them."
        )
    return None

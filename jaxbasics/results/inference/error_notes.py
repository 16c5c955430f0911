"""What a summary says below its tables: which errors it shows, and how far to trust them."""

from typing import Any

import numpy as np
from scipy import special

from jaxbasics.data.checks import warn
from jaxbasics.data.tables.wording import Wording
from jaxbasics.features.pipeline import steps_of
from jaxbasics.results.inference.uncertainty import Kind, Uncertainty
from jaxbasics.storage.learned import Learned

FEW_GROUPS = 30  # with fewer, clustered errors are known to run small
# Counts are called overdispersed from this dispersion, if chance would so seldom give it.
OVERDISPERSED = 1.1
BY_CHANCE = 0.01


def error_notes(fitted: Learned, uncertainty: Uncertainty, wording: Wording) -> list[str]:
    if uncertainty.objection:
        return []
    notes = [_about_kind(fitted.facts, uncertainty.kind, wording)]
    if any(covariance.is_singular() for covariance in uncertainty.covariances):
        units = "groups" if uncertainty.kind == "clustered" else "rows"
        notes.append(
            f"Some coefficients rest on too few {units}, as when a level occurs in only one. Their "
            "errors are too small, and may allow no joint test. Merge rare levels, or drop columns."
        )
    return notes + _about_dispersion(fitted, uncertainty.kind, wording) + _about_fit(fitted.facts)


def _about_kind(facts: dict[str, np.ndarray], kind: Kind, wording: Wording) -> str:
    if kind == "robust":
        return "The standard errors are robust (sandwich): they assume only independent rows."
    if kind == "clustered":
        groups = int(facts["group_count"])
        note = f"The standard errors are cluster-robust, over {groups:,} independent groups."
        if groups < FEW_GROUPS:
            note += " With so few, they may be too small."
        return note
    note = "The standard errors are classical: they assume independent rows"
    if "group_count" in facts:
        note += ", whatever their groups"
    note += ", and the model's variance."
    if facts.get("is_weighted", False):
        note += (
            f" A weight counts as that many rows; for other weights, use {wording.robust_errors}."
        )
    return note


def _about_dispersion(fitted: Learned, kind: Kind, wording: Wording) -> list[str]:
    last: Any = steps_of(fitted.model)[-1]
    if not last._traits.log_link or np.isnan(fitted.facts["dispersion"]).all():
        return []
    dispersion, freedom = fitted.facts["dispersion"], fitted.facts["degrees_of_freedom"]
    shown = _each(dispersion, ".4g")
    if kind != "classical":
        return [f"The Pearson dispersion is {shown}, and the standard errors do not rest on it."]
    if last._loss.has_dispersion:
        return [f"The dispersion is {shown}, estimated from the Pearson residuals."]
    worst = dispersion.max()
    if worst < OVERDISPERSED or special.chdtrc(freedom, worst * freedom) > BY_CHANCE:
        return [f"The Pearson dispersion is {shown}, and the standard errors take it to be 1."]
    message = (
        f"The counts are overdispersed: their variance is {shown} times the mean, so the standard "
        f"errors are too small by a factor of {worst**0.5:.3g}. Give {wording.robust_errors} for "
        "errors that allow for it."
    )
    warn(message)
    return [message]


def _about_fit(facts: dict[str, np.ndarray]) -> list[str]:
    if "deviance" not in facts:
        return []
    note = f"The deviance is {_each(facts['deviance'], '.6g')}"
    if not np.isnan(facts["aic"]).all():
        note += f", and AIC is {_each(facts['aic'], '.6g')}"
    return [note + "."]


def _each(values: np.ndarray, style: str) -> str:
    return ", ".join(format(value, style) for value in np.ravel(values))

"""The classical table of a linear or logistic fit: coefficients, standard errors and tests."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxbasics.core.estimator import Status
from jaxbasics.data.checks import warn
from jaxbasics.data.tables._polars import pl
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.shortcuts import on_engine
from jaxbasics.results.coefficients import INTERCEPT, feature_names, prefixed, require_linear
from jaxbasics.results.contrasts import Contrasts, blank_notes, contrasts
from jaxbasics.results.display import html_table, text_table
from jaxbasics.results.slopes import curve_notes
from jaxbasics.solvers.auto import AutoSolver
from jaxbasics.storage.learned import Learned

Column = Float[np.ndarray, " terms"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Summary:
    """One entry for each term, the intercept first, in the units that the last step sees.

    A standard error that does not exist is NaN, and `reason` says why.
    """

    names: list[str]
    coefficient: Column
    standard_error: Column
    degrees_of_freedom: float  # of Student's t; infinite where the variance is known
    dispersion: Any  # under a log link, Pearson's estimate for each target
    reason: str | None
    _title: str
    _notes: list[str]
    _contrasts: Contrasts | None
    _contrast_freedom: float
    _size: str  # what `by_column` calls a contrast

    @property
    def z(self) -> Column:
        with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no error
            return self.coefficient / self.standard_error

    @property
    def p(self) -> Column:
        """The chance of a z this far from zero, on either side, if the true coefficient is zero."""
        return 2 * special.stdtr(self.degrees_of_freedom, -np.abs(self.z))

    def interval(self, level: float = 0.95) -> Float[np.ndarray, "terms 2"]:
        """Each coefficient's confidence interval."""
        if not 0 < level < 1:
            raise ValueError(f"level is {level}. Give a share between 0 and 1, such as 0.95.")
        reach = special.stdtrit(self.degrees_of_freedom, (1 + level) / 2) * self.standard_error
        return np.c_[self.coefficient - reach, self.coefficient + reach]

    def table(self) -> pl.DataFrame:
        table = pl.DataFrame({"feature": self.names, "coefficient": self.coefficient})
        if np.isnan(self.standard_error).all():
            return table
        low, high = self.interval().T
        tests = {"standard_error": self.standard_error, "z": self.z, "p": self.p}
        return table.with_columns(**tests, low_95=low, high_95=high)

    def by_column(self) -> pl.DataFrame:
        """What one unit of each number does, and each level against its category's `reference`.

        That is an `odds_ratio` for a logistic fit of two classes, a `rate_ratio` under a log link,
        and otherwise a `difference`. A column that has a curve, or is in a product, is left out.
        """
        if self._contrasts is None:
            raise ValueError(
                "A step mixes or bends the columns, so none has one slope. Use fitted.effects(X)."
            )
        names, reference, difference, error = self._contrasts
        own = dataclasses.replace(
            self,
            names=names,
            coefficient=difference,
            standard_error=error,
            degrees_of_freedom=self._contrast_freedom,
        )
        sizes = pl.exclude("feature", "p")
        table = own.table().drop("standard_error", "z", strict=False)
        table = table.select(
            "feature", sizes if self._size == "difference" else sizes.exp(), pl.col("^p$")
        )
        table = table.rename({"coefficient": self._size})
        return table.insert_column(1, pl.Series("reference", reference, pl.String))

    def _sections(self) -> list[tuple[str, pl.DataFrame, list[str]]]:
        """Each table, between its title and its notes."""
        sections = [(self._title, self.table(), [self.reason] if self.reason else [])]
        if self._contrasts and (self._size != "difference" or any(self._contrasts.reference)):
            title = "For one more unit of a number, and for each level against its reference"
            sections.append((title, self.by_column().fill_null(""), []))
        if np.isfinite(freedom := self.degrees_of_freedom):
            note = f"p and the intervals use Student's t, with {freedom:g} degrees of freedom."
            sections[-1][2].append(note)
        sections[-1][2].extend(self._notes)
        return sections

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join([text_table(title, table.columns, table.rows()), *notes])
            for title, table, notes in self._sections()
        )

    def _repr_html_(self) -> str:
        return "".join(
            html_table(title, table.columns, table.rows(), notes)
            for title, table, notes in self._sections()
        )


def summarise(fitted: Learned) -> Summary:
    require_linear(fitted.model)
    last: Any = steps_of(fitted.model)[-1]
    terms = slice(0 if last.intercept else 1, None)
    names = prefixed(fitted, [INTERCEPT, *feature_names(fitted)[-1]][terms])
    theta = np.c_[np.atleast_1d(fitted.intercept), np.atleast_2d(fitted.coef)].astype(float)

    reason = None
    if objection := _objection(fitted, last):
        errors, freedom = np.full(theta.shape, np.nan), np.nan
        reason = f"No standard errors: {objection}"
    else:
        errors = np.atleast_2d(fitted.facts["standard_error"]).astype(float)
        freedom = float(fitted.facts["degrees_of_freedom"]) if last._loss.has_dispersion else np.inf
        if loose := list(itertools.compress(names, np.isnan(errors[:, terms]).flat)):
            reason = (
                f"No standard errors for {', '.join(loose)}: these columns are linearly dependent "
                "(the data is rank-deficient), so other coefficients would fit equally well. Drop "
                "a redundant or constant column, such as one dummy of each category."
            )
            reason += " The levels' differences have them." * ("contrast_error" in fitted.facts)
    # Where only a few blank rows are separated, the levels' differences still have errors.
    has_contrasts = "contrast_freedom" in fitted.facts and fitted.info.status == Status.DEGENERATE
    contrast_freedom = freedom
    if has_contrasts:
        own_freedom = float(fitted.facts["contrast_freedom"])
        contrast_freedom = own_freedom if last._loss.has_dispersion else np.inf
    log_odds = _two_classes(fitted) and last._traits.has_probabilities
    outcome = f", log odds of {fitted.classes[1]}" if log_odds else ""  # type: ignore[index]
    outcome = ", log of the mean" if last._traits.log_link else outcome
    return Summary(
        names=names,
        coefficient=theta[:, terms].ravel(),
        standard_error=errors[:, terms].ravel(),
        degrees_of_freedom=freedom,
        reason=reason,
        _title=f"{fitted.model!r}{outcome}",
        _notes=([] if objection else _dispersion_notes(fitted, last))
        + curve_notes(fitted)
        + blank_notes(fitted, errors[:, 1:]),
        _contrasts=contrasts(fitted, errors[:, 1:], tested=bool(has_contrasts) or not objection),
        _contrast_freedom=contrast_freedom,
        _size="odds_ratio" if log_odds else "rate_ratio" if last._traits.log_link else "difference",
        dispersion=np.nan if objection else fitted.facts.get("dispersion", np.array(np.nan))[()],
    )


def _dispersion_notes(fitted: Learned, last: Any) -> list[str]:
    if not last._traits.log_link:
        return []
    dispersion, freedom = fitted.facts["dispersion"], fitted.facts["degrees_of_freedom"]
    shown = ", ".join(f"{value:.4g}" for value in np.ravel(dispersion))
    if last._loss.has_dispersion:
        return [f"The dispersion is {shown}, estimated from the Pearson residuals."]
    worst = dispersion.max()
    if worst < 1.1 or special.chdtrc(freedom, worst * freedom) > 0.01:
        return [f"The Pearson dispersion is {shown}, and the standard errors take it to be 1."]
    message = (
        f"The counts are overdispersed: their variance is {shown} times the mean, so the standard "
        f"errors are too small by a factor of {worst**0.5:.3g}. TweedieRegression(power=1) gives "
        "the same coefficients, with errors that allow for it."
    )
    warn(message)
    return [message]


def _two_classes(fitted: Learned) -> bool:
    return fitted.classes is not None and len(fitted.classes) == 2


def _objection(fitted: Learned, last: Any) -> str | None:
    """Why the theory of standard errors does not cover this fit, if it does not."""
    status, facts = Status(int(fitted.info.status)), fitted.facts  # type: ignore[arg-type]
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
    if fitted.classes is not None and not _two_classes(fitted):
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
    if not facts["degrees_of_freedom"] > 0:
        return (
            "there are no more rows than coefficients. A weight counts as that many rows. "
            "Use fewer features, or more rows."
        )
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

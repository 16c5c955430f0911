"""The classical table of a linear or logistic fit: coefficients, standard errors and tests."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxbasics.data.sampling import ErrorKind
from jaxbasics.data.tables._polars import pl
from jaxbasics.data.tables.wording import IN_PYTHON, Wording
from jaxbasics.engine.covariance import Covariance
from jaxbasics.features.pipeline import steps_of
from jaxbasics.results.display import html_table, text_table
from jaxbasics.results.inference.coefficients import (
    INTERCEPT,
    feature_names,
    has_pairs,
    prefixed,
    require_linear,
)
from jaxbasics.results.inference.contrasts import Contrasts, blank_notes, contrasts
from jaxbasics.results.inference.error_notes import error_notes
from jaxbasics.results.inference.joint_tests import JointTest, joint_tests
from jaxbasics.results.inference.slopes import curve_notes
from jaxbasics.results.inference.uncertainty import (
    Kind,
    has_two_classes,
    read_uncertainty,
    terms_of,
)
from jaxbasics.results.prediction.offsets import quantity
from jaxbasics.storage.learned import Learned

Column = Float[np.ndarray, " terms"]

_ABOUT_PAIRS = (
    "A model with Pairs has no table of coefficients or standard errors, since each of its curves "
    "and pairs is spread over many coefficients. Use fitted.effects(X) to see what each column "
    "does, and fitted.explain(X) to split each prediction among the columns."
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Summary:
    """What `Fitted.summary` returns: the coefficients, with their standard errors and tests.

    Each array has one entry for each term, the intercept first, in the units that the last step
    sees. It prints as a table. A model with `Pairs` has no terms to list, and only a `reason`.

    Attributes:
        names: the terms' names.
        coefficient: each term's estimate.
        standard_error: each estimate's standard error, or NaN where it has none.
        errors: "classical", "robust", or "clustered" by the fit's groups.
        degrees_of_freedom: those of Student's t. They are infinite where the variance is known.
        dispersion: Pearson's estimate, which only a model with a log link has.
        deviance: the fit's deviance, which for least squares is the residual sum of squares.
        aic: Akaike's information criterion. These last three have one value for each target.
        reason: why standard errors are missing, if they are.

    >>> import jaxbasics as jb
    >>> summary = jb.fit(jb.LinearRegression(), [[0], [1], [2]], [1, 4, 5]).summary()
    >>> summary.names
    ['(intercept)', 'x0']
    >>> summary.coefficient.round(2), summary.standard_error.round(2)
    (array([1.33, 2.  ]), array([0.75, 0.58]))
    """

    names: list[str]
    coefficient: Column
    standard_error: Column
    errors: Kind
    degrees_of_freedom: float
    dispersion: Any
    deviance: Any
    aic: Any
    reason: str | None
    _title: str
    _notes: list[str]
    _contrasts: Contrasts | None
    _covariances: list[Covariance]
    _joint_tests: list[JointTest]
    _size: str  # what `by_column` calls a contrast

    @property
    def z(self) -> Column:
        """Each coefficient divided by its standard error."""
        with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no error
            return self.coefficient / self.standard_error

    @property
    def p(self) -> Column:
        """The chance of a z this far from zero, on either side, if the true coefficient is zero."""
        return 2 * special.stdtr(self.degrees_of_freedom, -np.abs(self.z))

    @property
    def covariance(self) -> Float[np.ndarray, "*targets terms terms"]:
        """The coefficients' covariance matrix, or one for each of several targets.

        A term that has no standard error has NaN in its row and its column.
        """
        self._require_covariances()
        terms = len(self.names) // len(self._covariances)
        matrices = np.array([each.matrix()[-terms:, -terms:] for each in self._covariances])
        return matrices[0] if len(matrices) == 1 else matrices

    def interval(self, level: float = 0.95) -> Float[np.ndarray, "terms 2"]:
        """Each coefficient's confidence interval at this `level`, as a row of (low, high)."""
        if not 0 < level < 1:
            raise ValueError(f"level is {level}. Give a share between 0 and 1, such as 0.95.")
        reach = special.stdtrit(self.degrees_of_freedom, (1 + level) / 2) * self.standard_error
        return np.c_[self.coefficient - reach, self.coefficient + reach]

    def table(self) -> pl.DataFrame:
        """A frame with a row for each term: its coefficient, error, test and 95% interval."""
        if not self.names:
            raise ValueError(self.reason)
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
                "A step mixes the columns or makes curves of them, so none has one slope. "
                "Use fitted.effects(X)."
            )
        names, reference, difference, error, freedom = self._contrasts
        own = dataclasses.replace(
            self,
            names=names,
            coefficient=difference,
            standard_error=error,
            degrees_of_freedom=freedom,
        )
        sizes = pl.exclude("feature", "p")
        table = own.table().drop("standard_error", "z", strict=False)
        table = table.select(
            "feature", sizes if self._size == "difference" else sizes.exp(), pl.col("^p$")
        )
        table = table.rename({"coefficient": self._size})
        return table.insert_column(1, pl.Series("reference", reference, pl.String))

    def joint_tests(self) -> pl.DataFrame:
        """Whether each category, spline or other column with several features matters as a whole.

        A category's test asks only whether its named levels differ, and leaves out blank rows.
        A row has the `column`, the number of `terms` tested, Wald's statistic `wald`, and `p`.

        >>> import jaxbasics as jb, polars as pl
        >>> X = pl.DataFrame({"plot": list("aabbcc")})
        >>> fitted = jb.fit(jb.LinearRegression(), X, [1, 2, 4, 6, 2, 3])
        >>> column, terms, wald, p = fitted.summary().joint_tests().row(0)
        >>> column, terms, round(wald, 6), round(p, 3)
        ('plot', 2, 13.0, 0.081)
        """
        self._require_covariances()
        schema = {"column": str, "terms": int, "wald": float, "p": float}
        return pl.DataFrame(self._joint_tests, schema, orient="row")

    def _require_covariances(self) -> None:
        if not self._covariances:
            raise ValueError(
                self.reason
                if np.isnan(self.standard_error).all()
                else "This fit kept no covariance matrix, since it has thousands of coefficients "
                "or was saved by an earlier release. Fit it again, or fit fewer targets at a time."
            )

    def _sections(self) -> list[tuple[str, pl.DataFrame, list[str]]]:
        """Each table, between its title and its notes."""
        sections = [(self._title, self.table(), [self.reason] if self.reason else [])]
        if self._contrasts and (self._size != "difference" or any(self._contrasts.reference)):
            title = "For one more unit of a number, and for each level against its reference"
            sections.append((title, self.by_column().fill_null(""), []))
        if self._joint_tests:
            sections.append(("Whether each column matters as a whole", self.joint_tests(), []))
        freedom = self.degrees_of_freedom
        if np.isfinite(freedom):
            note = f"p and the intervals use Student's t, with {freedom:g} degrees of freedom."
            sections[-1][2].append(note)
        sections[-1][2].extend(self._notes)
        return sections

    def __repr__(self) -> str:
        if not self.names:
            return str(self.reason)
        return "\n\n".join(
            "\n".join([text_table(title, table.columns, table.rows()), *notes])
            for title, table, notes in self._sections()
        )

    def _repr_html_(self) -> str:
        if not self.names:
            return f"<p>{self.reason}</p>"
        return "".join(
            html_table(title, table.columns, table.rows(), notes)
            for title, table, notes in self._sections()
        )


def summarise(fitted: Learned, errors: ErrorKind = None, wording: Wording = IN_PYTHON) -> Summary:
    require_linear(fitted.model)
    uncertainty = read_uncertainty(fitted, errors)
    if has_pairs(fitted.model):
        return _without_terms(uncertainty.kind, _ABOUT_PAIRS)
    last: Any = steps_of(fitted.model)[-1]
    terms = slice(0 if last.intercept else 1, None)
    names = prefixed(fitted, [INTERCEPT, *feature_names(fitted)[-1]][terms])
    objection = uncertainty.objection
    standard_error = uncertainty.standard_error[:, terms].ravel()
    compared = contrasts(fitted, uncertainty)
    tests, test_notes = joint_tests(fitted, uncertainty)

    def measure(name: str) -> Any:
        return np.nan if objection else fitted.facts.get(name, np.array(np.nan))[()]

    reason = f"No standard errors: {objection}" if objection else None
    if not objection and np.isnan(standard_error).any():
        reason = _about_dependence([*itertools.compress(names, np.isnan(standard_error))], compared)
    outcome, size = _units(fitted)
    return Summary(
        names=names,
        coefficient=terms_of(fitted)[:, terms].ravel(),
        standard_error=standard_error,
        errors=uncertainty.kind,
        degrees_of_freedom=np.nan if objection else uncertainty.freedom,
        dispersion=measure("dispersion"),
        deviance=measure("deviance"),
        aic=measure("aic"),
        reason=reason,
        _title=f"{fitted.model!r}{outcome}",
        _notes=error_notes(fitted, uncertainty, wording)
        + curve_notes(fitted)
        + blank_notes(fitted, uncertainty.standard_error[:, 1:])
        + test_notes,
        _contrasts=compared,
        _covariances=[] if objection else uncertainty.covariances,
        _joint_tests=tests,
        _size=size,
    )


def _without_terms(kind: Kind, reason: str) -> Summary:
    return Summary(
        names=[],
        coefficient=np.empty(0),
        standard_error=np.empty(0),
        errors=kind,
        degrees_of_freedom=np.nan,
        dispersion=np.nan,
        deviance=np.nan,
        aic=np.nan,
        reason=reason,
        _title="",
        _notes=[],
        _contrasts=None,
        _covariances=[],
        _joint_tests=[],
        _size="",
    )


def _units(fitted: Learned) -> tuple[str, str]:
    """What the coefficients add up to, for the title; and what `by_column` calls their effects."""
    last = steps_of(fitted.model)[-1]
    if last.task == "multilabel":
        outcome, size = ", log odds of each label", "odds_ratio"
    elif has_two_classes(fitted) and last._traits.has_probabilities:
        assert fitted.classes is not None
        outcome, size = f", log odds of {fitted.classes[1]}", "odds_ratio"
    elif last._traits.log_link:
        outcome, size = quantity(", log of the mean", fitted), "rate_ratio"
    else:
        outcome, size = "", "difference"
    if "offset" in fitted.offset_kinds:
        outcome += ", beside an offset"
    return outcome, size


def _about_dependence(loose: list[str], compared: Contrasts | None) -> str:
    reason = (
        f"No standard errors for {', '.join(loose)}: these columns are linearly dependent "
        "(the data is rank-deficient), so other coefficients would fit equally well. Drop "
        "a redundant or constant column, such as one dummy of each category."
    )
    if compared is None:
        return reason
    is_level = np.array([level is not None for level in compared.reference], bool)
    if np.isfinite(compared.standard_error[is_level]).any():
        reason += " The levels' differences have them."
    return reason

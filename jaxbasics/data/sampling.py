"""How the rows were sampled, which decides the standard errors and nothing else about a fit."""

from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxbasics.core.estimator import Estimator
from jaxbasics.features.pipeline import steps_of
from jaxbasics.linear.model import Linear

ErrorKind = Literal["classical", "robust"] | None


class Sampling(NamedTuple):
    is_robust: bool = False  # whether a summary shows sandwich errors unless told otherwise
    groups: Int[np.ndarray, " rows"] | None = None  # rows that share a number are not independent


def read_sampling(
    model: Estimator, errors: ErrorKind, groups: Int[np.ndarray, " rows"] | None
) -> Sampling:
    """Where there are groups, the errors allow for them unless classical ones are asked for."""
    check_error_kind(errors)
    if errors is not None:
        require_errors(model, "errors")
    is_robust = groups is not None if errors is None else errors == "robust"
    return Sampling(is_robust, groups)


def check_error_kind(errors: Any) -> None:
    if not (errors is None or (isinstance(errors, str) and errors in ("classical", "robust"))):
        raise ValueError(
            f'errors is {errors!r}. Choose "classical" or "robust". '
            "For cluster-robust errors, give groups to the fit."
        )


def require_errors(model: Estimator, argument: str) -> None:
    if not isinstance(last := steps_of(model)[-1], Linear):
        raise ValueError(
            f"{argument} is for the standard errors of a linear model's coefficients, and {last!r} "
            f"has none. Leave out {argument}."
        )

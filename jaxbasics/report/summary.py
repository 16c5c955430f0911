"""An answer in words, which the terminal and the page both show."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jaxbasics.results.display import as_text

Rows = list[list[str]]  # the first is the header


@dataclasses.dataclass(frozen=True)
class Summary:
    headline: str
    tables: dict[str, Rows]  # by title
    facts: dict[str, str]  # by label


def number(value: float) -> str:
    """Four significant digits, with no exponent for amounts such as prices.

    >>> number(0.123456), number(68923.4), number(4.7e12)
    ('0.1235', '68,923', '4.7e+12')
    """
    if math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0:.4g}"


def estimate(mean: float, standard_error: float) -> str:
    """A mean and its standard error.

    >>> estimate(0.123456, 0.012345), estimate(68923.4, 1234.5)
    ('0.1235 ± 0.012', '68,923 ± 1,200')
    """
    if not math.isfinite(standard_error):
        return number(mean)
    return f"{number(mean)} ± {number(float(f'{standard_error:.2g}'))}"


def setting(value: Any) -> str:
    """A setting's value, as short as a grid would give it."""
    if isinstance(value, tuple) and all(isinstance(each, int) for each in value):
        return "x".join(map(str, value))
    return as_text(value)


def settings(candidate: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={setting(value)}" for key, value in candidate.items())

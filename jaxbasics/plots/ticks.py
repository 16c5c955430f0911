"""A column's values along an axis, marked as its reader would write them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxbasics.plots import canvas

Ticks = tuple[list[float], list[str]]  # their places and their labels

MOST_SLANTED = 8  # the names of more levels stand upright, in small letters
LETTERS = 24  # of all the labels that fit along an axis, with a space after each
OVERHANG = 0.03  # of the range, by which a round number may lie beyond the values
BLANK_DISTANCE = 0.28  # of the range, from the largest number to the place of the blanks
ROUND_STEPS = (1, 2, 5, 10)
ABBREVIATED_STEP = 10_000  # from here on, 250000 is written as 250k
QUARTERS = {1: "Jan", 4: "Apr", 7: "Jul", 10: "Oct"}
TIME_UNITS = ("Y", "M", "D", "h", "m", "s")  # as NumPy names them
EPOCH = 1970  # the year from which NumPy counts time
YEAR_SECONDS = 365.2425 * 24 * 60 * 60
WIDE_FACTOR = 4  # an axis that spans so large a ratio is marked at powers of two


class Side(NamedTuple):
    """A column as an axis shows it. Its numbers ascend, and a name for its blanks may follow."""

    name: str
    values: Sequence[Any]
    kind: str = "number"  # a "date" is in years, and a "season" in months from 1

    @property
    def has_levels(self) -> bool:
        return isinstance(self.values[0], str)

    @property
    def has_blank(self) -> bool:
        return not self.has_levels and isinstance(self.values[-1], str)

    @property
    def numbers(self) -> Float[np.ndarray, " numbers"]:
        return np.array([value for value in self.values if not isinstance(value, str)], float)

    @property
    def places(self) -> Float[np.ndarray, " values"]:
        if self.has_levels:
            return np.arange(len(self.values), dtype=float)
        if not self.has_blank:
            return self.numbers
        return np.r_[self.numbers, self.numbers[-1] + BLANK_DISTANCE * (np.ptp(self.numbers) or 1)]

    @property
    def labels(self) -> list[str]:
        """One for each value."""
        return [value if isinstance(value, str) else self._label(value) for value in self.values]

    def _label(self, value: float) -> str:
        if self.kind == "date":
            minute = (_time_at(value) + np.timedelta64(30, "s")).astype("M8[m]")
            return str(np.datetime_as_string(minute, unit="auto")).replace("T", " ")
        return f"{value:.7g}"


def mark(axis: Axis, side: Side) -> None:
    """Replace the ticks of this axis."""
    if not side.has_levels:
        places, labels = _ticks(side)
        if side.has_blank:
            places = [*places, side.places[-1]]
            labels = [*labels, side.values[-1]]
        axis.set_ticks(places, labels)
    elif len(side.values) <= MOST_SLANTED:
        canvas.name_ticks(axis, side.values, room=22)
    else:
        names = [canvas.literal(value, 18) for value in side.values]
        rotation = 90 if isinstance(axis, XAxis) else 0
        axis.set_ticks(side.places, names, rotation=rotation, size="x-small")


def factor_ticks(low: float, high: float) -> Ticks:
    """Round factors between two logarithms.

    >>> factor_ticks(-1, 1)[1]
    ['×0.5', '×1', '×2']
    """
    if high - low > math.log(WIDE_FACTOR):
        factors = 2 ** _round_numbers(low / math.log(2), high / math.log(2), 6, is_whole=True)
    else:
        factors = _round_numbers(math.exp(low), math.exp(high), 6, is_whole=False)
    return np.log(factors).tolist(), [f"×{factor:g}" for factor in factors]


def _ticks(side: Side) -> Ticks:
    numbers = side.numbers
    if side.kind == "season":
        return list(QUARTERS), list(QUARTERS.values())
    if numbers.min() == numbers.max():
        return [numbers[0]], side.labels[:1]
    margin = OVERHANG * np.ptp(numbers)
    low, high = numbers.min() - margin, numbers.max() + margin
    if side.kind == "date":
        return _date_ticks(low, high)

    for most in (7, 5, 4, 3, 2):
        places = _round_numbers(low, high, most, is_whole=not (numbers % 1).any())
        is_large = np.diff(places).min(initial=np.inf) >= ABBREVIATED_STEP
        write = EngFormatter(sep="").format_eng if is_large else "{:.12g}".format
        labels = [write(place).replace("-", "−") for place in places]
        if len(labels) <= _how_many_fit(labels):
            break
    return places.tolist(), labels


def _date_ticks(low: float, high: float) -> Ticks:
    """At the starts of years, or else of the longest unit that begins twice."""
    for unit in TIME_UNITS:
        first, last = (_time_at(end).astype(f"M8[{unit}]") for end in (low, high))
        counts = np.arange(first.astype(np.int64) + 1, last.astype(np.int64) + 1)
        times = counts.astype(first.dtype)
        if len(times) > 1:
            break
    written = times.astype("M8[m]") if unit == "h" else times  # an hour is written as 08:00
    labels = [text.replace("T", "\n") for text in np.datetime_as_string(written)]
    step = max(math.ceil(len(times) / _how_many_fit(labels)), 1)
    years = EPOCH + times.astype("M8[s]").astype(np.int64) / YEAR_SECONDS
    return years[::step].tolist(), labels[::step]


def _time_at(years: float) -> np.datetime64:
    return np.datetime64(round((years - EPOCH) * YEAR_SECONDS), "s")


def _how_many_fit(labels: list[str]) -> int:
    longest = max((len(line) for label in labels for line in label.splitlines()), default=1)
    return max(LETTERS // (longest + 1), 2)


def _round_numbers(
    low: float, high: float, most: int, *, is_whole: bool
) -> Float[np.ndarray, " ticks"]:
    locator = MaxNLocator(most, steps=ROUND_STEPS, integer=is_whole)
    numbers = np.asarray(locator.tick_values(low, high))
    step = numbers[1] - numbers[0]
    numbers = np.where(abs(numbers) < step / 2, 0, numbers)  # and not 1e-17
    return numbers[(numbers >= low) & (numbers <= high)]

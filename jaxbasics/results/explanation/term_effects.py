"""The effects of a model with `Pairs`: its own curves and surfaces, ranked by their size."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxbasics.additive.modes import BLANK, CONSTANT
from jaxbasics.data import spans
from jaxbasics.data.spans import NamedFactor, Span, named_factors
from jaxbasics.data.tables.calendar import PART_NAMES
from jaxbasics.results.explanation.contributions import pair_name
from jaxbasics.results.explanation.effects import (
    Effect,
    Effects,
    Surface,
    Weights,
    averaged_rows,
    blank_name,
    check_names,
    counted_rows,
    effects_of,
    shown,
    value_grid,
)
from jaxbasics.search.linear.terms import Decomposition, Modes, Pair, decompose, modes_in_blocks
from jaxbasics.storage.learned import Learned

SIZED_ROWS = 2048  # on which the terms' sizes are measured
MONTHS = 12
KIND_OF_PART = {"trend": "date", "season": "season"}  # how an axis is marked


class Grid(NamedTuple):
    """The values at which a factor is shown."""

    span: Span
    values: list[Any]
    cells: Float[np.ndarray, "values features"]
    nearest: Int[np.ndarray, " rows"]  # each row's place among the values, or -1
    blank_cells: Float[
        np.ndarray, "blanks features"
    ]  # of the first row that lacks a number, if any

    def with_blank(self) -> "Grid":
        """If a number is blank in some rows, that is one more of its values."""
        if not len(self.blank_cells):
            return self
        cells = np.r_[self.cells, self.blank_cells]
        nearest = np.where(self.nearest < 0, len(self.values), self.nearest)
        return self._replace(values=[*self.values, spans.BLANK], cells=cells, nearest=nearest)


def measure_terms(
    fitted: Learned, X: Any, names: Sequence[str] | None, weight: Any, offset: Any
) -> Effects:
    x, weight, offset = counted_rows(fitted, X, weight, offset)
    model, factors = decompose(fitted), named_factors(fitted.schema, x.shape[1])
    grids = {
        index: grid
        for index, factor in enumerate(factors)
        if factor.column.kind != "text" and (grid := _grid(factor, x, weight)).values
    }
    wanted = _wanted(factors, names) & grids.keys()
    with_blanks = {index: grid.with_blank() for index, grid in grids.items()}
    at_values = _modes_at_values(fitted, x, factors, with_blanks)

    rows, share = averaged_rows(weight, SIZED_ROWS)
    modes = np.concatenate(list(modes_in_blocks(fitted, x[rows])))
    parts = model.contributions(modes)
    sizes = np.sqrt((parts**2).mean(2) @ share)
    logits = model.coef[CONSTANT] + parts.sum(0)
    if offset is not None:
        logits += offset[rows].reshape(len(rows), -1)

    def mean_predictions(factor: int, curve: Float[np.ndarray, "values outputs"]) -> np.ndarray:
        """With the curve at each of these heights, and every other term as it is."""
        rest = logits - parts[factor]
        return np.array([share @ shown(fitted, _outputs(fitted, rest + each)) for each in curve])

    curves = {}
    surfaces = {}
    ranked = {}
    for term in np.argsort(-sizes, kind="stable").tolist():
        if term in wanted:
            name = factors[term].name
            curve = model.curve(term, at_values[term][: len(grids[term].values)])
            curves[name] = Effect(grids[term].values, mean_predictions(term, curve))
            if (blank := _with_and_without_value(model, term, modes)) is not None:
                curves[blank_name(name)] = Effect(["no", "yes"], mean_predictions(term, blank))
            ranked[name] = float(sizes[term])
        elif term >= len(factors):
            pair = model.pairs[term - len(factors)]
            if wanted & set(pair.factors) and grids.keys() >= set(pair.factors):
                one, other = (factors[each].name for each in pair.factors)
                surfaces[one, other] = _surface(model, pair, with_blanks, at_values)
                ranked[pair_name(one, other)] = float(sizes[term])
    by_name = {grid.span.name: grid.span for grid in grids.values()}
    return effects_of(fitted, curves, pairs=surfaces, sizes=ranked, _spans=by_name)


def _wanted(factors: list[NamedFactor], names: Sequence[str] | None) -> set[int]:
    """The name of a date brings all its parts."""
    known = [each.name for each in factors if each.column.kind != "text"]
    names = known if names is None else [names] if isinstance(names, str) else list(names)
    check_names(names, known)
    return {i for i, each in enumerate(factors) if {each.name, each.column.name} & set(names)}


def _grid(named: NamedFactor, x: np.ndarray, weight: Weights) -> Grid:
    features = slice(named.factor.start, named.factor.stop)
    cells, levels = x[:, features], named.column.levels
    if named.part == "weekday":
        levels = tuple(name.partition("=")[2] for name in PART_NAMES["weekday"])
    if levels:
        span = Span(named.name, "category", features, levels)
        values, tried = value_grid(span, cells, weight)
        matches = cells @ tried.T
        nearest = np.where(matches.any(1), matches.argmax(1) if values else -1, -1)
        return Grid(span, values, tried, nearest, blank_cells=cells[:0])

    numbers = cells[:, 0]
    if named.part == "season":  # its first features are the sine and the cosine of the year's turn
        numbers = 1 + MONTHS * (np.arctan2(cells[:, 0], cells[:, 1]) / (2 * np.pi) % 1)
    elif named.part == "hour":
        numbers = np.where(cells.any(1), cells.argmax(1), np.nan)
    span = Span(named.name, KIND_OF_PART.get(named.part, "number"), features)
    values, tried = value_grid(span, np.c_[numbers, cells], weight)
    midpoints = (tried[1:, 0] + tried[:-1, 0]) / 2
    nearest = np.where(np.isnan(numbers), -1, midpoints.searchsorted(numbers))
    return Grid(span, values, tried[:, 1:], nearest, blank_cells=cells[nearest < 0][:1])


def _modes_at_values(
    fitted: Learned, x: np.ndarray, factors: list[NamedFactor], grids: dict[int, Grid]
) -> dict[int, Modes]:
    """A factor's modes depend on no other, so one table of rows holds every grid side by side."""
    longest = max((len(grid.values) for grid in grids.values()), default=1)
    rows = np.tile(x[0], (longest, 1))
    for index, grid in grids.items():
        factor = factors[index].factor
        rows[: len(grid.values), factor.start : factor.stop] = grid.cells
    modes = np.concatenate(list(modes_in_blocks(fitted, rows)))
    return {index: modes[: len(grid.values)] for index, grid in grids.items()}


def _with_and_without_value(
    model: Decomposition, factor: int, modes: Modes
) -> Float[np.ndarray, "2 outputs"] | None:
    """A number's mean contribution where it is known and where it is blank, if both occur."""
    if model.layout.factors[factor].kind == "levels":
        return None
    is_blank = modes[:, model.layout.modes_of[factor][BLANK]] > 0
    if is_blank.all() or not is_blank.any():
        return None
    curve = model.curve(factor, modes)
    return np.array([curve[~is_blank].mean(0), curve[is_blank].mean(0)])


def _surface(
    model: Decomposition, pair: Pair, grids: dict[int, Grid], at_values: dict[int, Modes]
) -> Surface:
    one, other = pair.factors
    first, second = grids[one], grids[other]
    shape = (len(first.values), len(second.values))
    is_of_other = model.layout.factor_of == other
    heights = [pair.at(np.where(is_of_other, at_values[other], each)) for each in at_values[one]]

    rows = np.zeros(shape, int)
    is_placed = (first.nearest >= 0) & (second.nearest >= 0)
    np.add.at(rows, (first.nearest[is_placed], second.nearest[is_placed]), 1)
    return Surface(first.values, second.values, np.array(heights), rows)


def _outputs(fitted: Learned, logits: Float[np.ndarray, "rows outputs"]) -> np.ndarray:
    """As the model's own outputs are: one a row if there is one, and no logarithms."""
    logits = logits.reshape(len(logits), *np.shape(fitted.intercept))
    return np.exp(logits) if fitted.model._traits.log_link else logits

"""The passes of `linear/passes.py` on a design's table, and a few that only the verbs need.

A solver on the host calls a method here with NumPy arrays, for a batch of fits. The method turns
each fold's coefficients into those of the shared table, and `run` hands them to `Table.run`, whose
compiled program applies `jax.vmap` over the fits. The sums are then turned back.

A *part* is the rows that one fold is the first to hold out. The last part is the rows that no fold
holds out. A *span* is a first row and a stop, in the layout's order.

`self.width` is the length of theta: a fold's features and the intercept. The table is padded to
`layout.width`. `block` counts the fits in one call, whereas `blocks` counts a Hessian's Gram
matrices, and is 0 for only a diagonal. `linear/passes.py` describes the inherited methods.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics.engine.arrow import Arrow, arrow_from_table, arrow_hessian
from jaxbasics.engine.design import Design
from jaxbasics.engine.few_rows import hessian_factor
from jaxbasics.engine.layout import Spans, median_row
from jaxbasics.engine.pass_shapes import block_of, compile_hessian_ahead, hessian_room, pass_of
from jaxbasics.engine.qr import triangle
from jaxbasics.engine.sparse_hessian import sparse_hessian
from jaxbasics.linear import tile_hessians, tiles
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.passes import Coefs, Passes, Thetas
from jaxbasics.linear.plan import Method
from jaxbasics.linear.stopping import HeldOut
from jaxbasics.linear.tiles import WHOLE_FOLD, Fit, Selection, Totals
from jaxbasics.numerics.arrays import less_offset
from jaxbasics.runtime.workers import in_threads
from jaxbasics.solvers.driver import Mask, Scalars

NEARLY_FULL = 0.7  # share of a Hessian's padded size, from which the next size is compiled ahead
# A Gram matrix of n sampled rows and p columns errs by about 2 √(p / n), which is then 5%.
SAMPLED_ROWS_A_COLUMN = 1500
FEWEST_SAMPLED_TILES = 256  # since the rows of one tile may be alike
LEAST_SAMPLED_SHARE = 0.25  # of the median column's curvature, that a sample must give every column
NEGLIGIBLE_DAMPING = 1e-13  # just above the least that Newton's method asks for


class LowerHessians(NamedTuple):
    """For each of some folds, a Hessian that lies below those of its probes."""

    matrices: np.ndarray  # (folds, blocks, width, width), or diagonals (folds, outputs, width)
    noise: Float[np.ndarray, "folds blocks width"]  # a bound on the rounding, as a diagonal
    slope_size: Float[np.ndarray, "folds probes"]  # see `stopping.logit_scale`
    stiffness: Float[np.ndarray, "folds probes"]
    is_convex: Mask  # whether no row's loss curves downward


class Grams(NamedTuple):
    """Weighted sums over some rows of each fold, in its features, with y less its origin."""

    xx: Float[np.ndarray, "folds width width"]
    yx: Float[np.ndarray, "folds target_sets width"]
    yy: Float[np.ndarray, "folds target_sets"]
    y: Float[np.ndarray, "folds target_sets"]
    mass: Float[np.ndarray, " folds"]
    noise: Float[np.ndarray, "folds width"]  # a bound on the rounding of xx, as a diagonal


class CompiledPasses(Passes):
    """The passes over a table that is on the device, for solvers that run on the host.

    A call of a program takes `block` fits. More fits take more calls, and fewer are padded.
    """

    def __init__(self, design: Design, loss: Loss, dtype: Any, method: Method) -> None:
        self.xp = np
        self.loss = loss
        self.width = design.width
        self.design = design
        self.dtype = np.dtype(dtype)
        self.layout = design.layout
        self.table = design.table(dtype)
        self.block = block_of(self.table, method)
        self.columns = design.columns.astype(dtype)
        self.outputs = design.layout.y.shape[1]
        # A bound on a Gram matrix's rounding error, as a share of its diagonal.
        self.rounding_share = 4 * self.width**0.5 * float(np.finfo(dtype).eps)
        self.trains_on = _parts_trained_on(design)

    def run(
        self,
        function: Callable[..., Totals],
        fits: Fit,
        *arguments: Any,
        wanted: Mask | None = None,
        per_row: Any = None,
        spans: Spans | None = None,
        stride: int = 1,
        **static: Any,
    ) -> Totals:
        """Run a function of one fit on one tile, for all these fits and over their spans of rows.

        By default a fit's span covers its fold's training rows, or all rows for `tiles.evaluate`,
        which also reads the held-out ones. With a `stride`, the sums are estimated from one in so
        many tiles.
        """
        if spans is None and function is tiles.evaluate and self.layout.test is not None:
            spans = np.broadcast_to([0, self.layout.rows], (len(fits.fold), 2))
        elif spans is None:
            spans = self.layout.train_spans[fits.fold]
        task = pass_of(self.table, function, self.loss, self.block, arguments, static)
        task = task._replace(stride=stride)
        totals = self.table.run(task, (fits, *arguments), spans, wanted, per_row)
        if stride == 1:
            return totals
        return totals._replace(sums=jax.tree.map(lambda sums: stride * sums, totals.sums))

    def to_table(self, fits: Fit, theta: Any) -> Any:
        return self.columns.to_table(fits.fold, theta)

    def from_table(self, fits: Fit, values: Any) -> Any:
        return self.columns.from_table(fits.fold, values)

    def diagonal_from_table(self, fits: Fit, moments: Any) -> Any:
        return self.columns.squares(fits.fold, moments[:, 0], moments[:, 1])

    def selection(self, fits: Fit, features: Int[Any, "fits chosen"], like: Any) -> Selection:
        return self.columns.selection(fits.fold, features)

    def column_squares(self, fits: Fit) -> Coefs:
        first, second, _ = self.design.moments
        return self.columns.squares(fits.fold, first[fits.fold], second[fits.fold])

    def hessian(self, fits: Fit, coef: Any, entries: Any, damping: Scalars, wanted: Mask) -> Any:
        """The loss's Hessian in these entries, which are padded so that few sizes are compiled.

        The padding repeats the first entry, with coefficients of zero.
        """
        count = entries.shape[1]
        room = hessian_room(count, self.outputs * self.layout.width)
        may_grow = (
            self.layout.test is not None
        )  # a sweep follows a path, and the set grows along it
        if may_grow and count > NEARLY_FULL * room:
            compile_hessian_ahead(self.table, self.loss, self.block, room + 1)
        padded_coef = np.zeros((len(coef), room))
        padded_coef[:, :count] = coef
        padded = entries[:, :1].repeat(room, axis=1)
        padded[:, :count] = entries
        return super().hessian(fits, padded_coef, padded, damping, wanted)[:, :count, :count]

    def hessian_factor(self, fits: Fit, theta: Thetas, entries: Any, damping: Scalars) -> Any:
        output, feature = np.divmod(entries, self.width)
        x = self.selection(fits, feature, None).of_columns(self._host_columns)
        return hessian_factor(x, output, self._row_curvature(fits, theta, damping))

    def sparse_hessian(
        self, fits: Fit, theta: Thetas, entries: Any, damping: Scalars, wanted: Mask
    ) -> Any:
        output, feature = np.divmod(entries, self.width)
        features = self.selection(fits, feature, None)
        curvature = self._row_curvature(fits, theta, damping)
        columns = self._sparse_columns
        hessians = np.zeros((*entries.shape, entries.shape[1]))

        def make(fit: int) -> None:
            own = jax.tree.map(lambda each: each[fit], features)
            hessians[fit] = sparse_hessian(columns, own, output[fit], curvature[fit])

        in_threads(make, np.flatnonzero(wanted).tolist(), self.design.resources.threads)
        return hessians

    def _row_curvature(
        self, fits: Fit, theta: Thetas, damping: Scalars
    ) -> Float[np.ndarray, "fits outputs rows"]:
        if self.loss.form == "quadratic":  # it is 1, and the stiffness is 2
            return self.layout.train[fits.fold, None] * (1 + 2 * damping[:, None, None])
        arguments = self.to_table(fits, theta), _unless_negligible(damping, slice(None))
        return self.run(tile_hessians.row_curvature, fits, *arguments).per_row

    @functools.cached_property
    def _sparse_columns(self) -> sparse.csr_array:
        return self.layout.sparse_rows(self.layout.order).T.tocsr()

    @functools.cached_property
    def _host_columns(self) -> Float[np.ndarray, "width rows"]:
        return np.ascontiguousarray(self.layout.dense_rows(slice(None)).T)

    def hvp(self, fits: Fit, theta: Thetas, step: Thetas, damping: Scalars, wanted: Mask) -> Thetas:
        return super().hvp(fits, theta, step, _unless_negligible(damping, wanted), wanted)

    def arrow(self, fits: Fit, theta: Thetas, damping: Scalars, wanted: Mask) -> Arrow:
        arguments = self.to_table(fits, theta), _unless_negligible(damping, wanted)
        totals = self.run(arrow_hessian, fits, *arguments, wanted=wanted)
        return arrow_from_table(self.layout, self.columns, fits.fold, totals)

    def effect(
        self, fits: Fit, theta: Thetas, step: Thetas, enough: Scalars
    ) -> tuple[Scalars, HeldOut | None]:
        """A bound on how far a step moves any training logit, and its change of the held-out loss.

        If the columns' largest values show that the move is short `enough`, only the held-out rows
        are read.
        """
        theta, step = self.to_table(fits, theta), self.to_table(fits, step)
        largest = self.design.moments.largest.astype(self.dtype)[fits.fold, None]
        bound = np.vecdot(abs(step), largest).max(-1)
        if self.layout.test is None:
            return bound, None
        is_short = bound <= enough
        every_row = [0, self.layout.rows]
        spans = np.where(is_short[:, None], self.layout.test_spans[fits.fold], every_row)
        totals = self.run(tiles.effect, fits, theta, step, spans=spans)
        return np.where(is_short, bound, totals.maxima), HeldOut(*totals.sums.T.astype(float))

    def rough_hessians(
        self, folds: Int[np.ndarray, " folds"], probes: Fit, thetas: np.ndarray, blocks: int
    ) -> LowerHessians:
        """`lower_hessians` for a preconditioner, which a sample of a tall table's rows can give.

        A sample may miss a rare column's values. The whole table is then read after all.
        """
        tile_rows = self.table.cut.tile_rows
        wanted_rows = max(SAMPLED_ROWS_A_COLUMN * self.width, FEWEST_SAMPLED_TILES * tile_rows)
        stride = self.layout.rows // wanted_rows
        if stride > 1 and blocks and not self.design.resources.placement.rows_elsewhere:
            sampled = self.lower_hessians(folds, probes, thetas, blocks, stride)
            squares = self.column_squares(Fit(folds, None))[:, None]
            if _sees_every_column(np.einsum("...ii->...i", sampled.matrices), squares):
                return sampled
        return self.lower_hessians(folds, probes, thetas, blocks)

    def lower_hessians(
        self,
        folds: Int[np.ndarray, " folds"],
        probes: Fit,
        thetas: np.ndarray,
        blocks: int,
        stride: int = 1,
    ) -> LowerHessians:
        """For each fold, a Hessian that lies below those of some fits, the probes.

        `probes` and `thetas` have a line for each fold, or one line for all. With one line, one
        Gram matrix of the whole table serves all folds; see `_by_fold`.
        """
        lines, count = thetas.shape[:2]
        flat = Fit(probes.fold.ravel(), probes.target_set.ravel())
        thetas = self.to_table(flat, thetas.reshape(lines * count, *thetas.shape[2:]))
        arguments = probes, thetas.reshape(lines, count, *thetas.shape[1:]), None
        by_parts = lines < len(folds)
        options = {"blocks": blocks, "stride": stride}
        totals, _ = self._by_fold(tile_hessians.curvature, folds, arguments, by_parts, **options)

        fits = Fit(folds, None)
        matrices, scales = totals.sums
        is_convex = totals.maxima <= 0  # the maximum is of the rows' negated curvatures
        slope_size, stiffness = np.moveaxis(scales, -1, 0)
        if not blocks:
            diagonal = self.diagonal_from_table(fits, matrices)
            return LowerHessians(diagonal, diagonal, slope_size, stiffness, is_convex)
        gram = self.gram_from_table(fits, matrices)
        noise = self._noise(fits, matrices, gram)
        return LowerHessians(gram, noise, slope_size, stiffness, is_convex)

    def grams(self) -> tuple[np.ndarray, Grams, Grams | None]:
        """y's origin, the training rows' sums, and the held-out rows' if those are free.

        They are free if each fold holds out exactly its own part, whose sums are already known.
        """
        layout = self.layout
        placement = self.design.resources.placement
        origin = np.zeros(len(layout.y))
        if self.columns.has_intercept:
            y = less_offset(layout.y, layout.offset)
            origin = placement.pool(median_row(y[:, 0].T, layout.train.sum(0)))[0]

        folds = np.arange(self.design.folds)
        by_parts = self.trains_on is not None
        totals, parts = self._by_fold(tiles.least_squares, folds, (origin[None],), by_parts)
        fits = Fit(folds, None)

        def in_features(xx: np.ndarray, yx: np.ndarray, yy: np.ndarray) -> Grams:
            gram = self.gram_from_table(fits, xx)
            return Grams(
                xx=gram,
                yx=self.from_table(fits, yx),
                yy=yy,
                y=yx[..., -1],  # the last column is the ones
                mass=xx[:, -1, -1],
                noise=self._noise(fits, xx, gram),
            )

        held_out = None
        if parts is not None and layout.test is not None:
            own_parts = np.where(layout.part == folds[:, None], layout.train.max(0), 0)
            if not placement.largest((own_parts != layout.test).any()):
                held_out = in_features(*(each[folds] for each in parts.sums))
        return origin, in_features(*totals.sums), held_out

    def triangle(
        self, fold: int, order: np.ndarray, y_origin: np.ndarray
    ) -> tuple[np.ndarray, int]:
        """The QR factor R of these columns and the targets, and the number of rows behind it."""
        y = less_offset(self.layout.y, self.layout.offset)[:, 0] - y_origin[:, None]
        weight = self.layout.train[fold]
        rows = self.design.resources.placement.total(np.count_nonzero(weight))
        return triangle(self.design, fold, weight, order, y), int(rows)

    def _by_fold(
        self, function: Callable, folds: np.ndarray, arguments: tuple, by_parts: bool, **static: Any
    ) -> tuple[Totals, Totals | None]:
        """Each fold's totals over its training rows, and the parts' totals if it went `by_parts`.

        A fold trains on the other folds' held-out rows, so its sum is the sum of theirs. Those are
        added, and not subtracted from the whole, so that no enormous held-out row can reach it.
        """
        count = self.design.folds + 1 if by_parts else len(folds)
        arguments = jax.tree.map(lambda a: np.broadcast_to(a, (count, *a.shape[1:])), arguments)
        if not by_parts or self.trains_on is None:
            whole = np.full(count, WHOLE_FOLD)
            return self.run(function, Fit(folds, None), whole, *arguments, **static), None

        fits = Fit(np.zeros(count, int), None)
        trains_on = self.trains_on[folds]
        options = {"spans": self.layout.part_spans, "wanted": self.trains_on.any(0), **static}
        parts = self.run(function, fits, np.arange(count), *arguments, **options)

        def of_folds(combine: np.ufunc, each_part: np.ndarray) -> np.ndarray:
            return np.array([combine.reduce(each_part[own]) for own in trains_on])

        sums = jax.tree.map(functools.partial(of_folds, np.add), parts.sums)
        maxima = jax.tree.map(functools.partial(of_folds, np.maximum), parts.maxima)
        return Totals(sums, maxima), parts

    def _noise(self, fits: Fit, in_table: np.ndarray, in_features: np.ndarray) -> np.ndarray:
        """Rounding is a share of the diagonal, as it was before any centring made it smaller."""
        uncentred = self.columns._replace(shift=None).squares(
            fits.fold, in_table[..., -1, :], np.einsum("...ii->...i", in_table)
        )
        return self.rounding_share * np.maximum(uncentred, np.einsum("...ii->...i", in_features))


def _sees_every_column(diagonal: np.ndarray, squares: np.ndarray) -> bool:
    """Whether a sampled Hessian gives no column far less curvature than it gives the usual one."""
    curvature = np.where(squares > 0, diagonal / squares, np.nan)
    usual = np.median(np.nan_to_num(curvature), axis=-1, keepdims=True)
    return not (curvature <= LEAST_SAMPLED_SHARE * usual).any()


def _unless_negligible(damping: Scalars, wanted: Mask | slice) -> Scalars | None:
    """Most steps are undamped, and the stiffness costs a pass as much as all its other work."""
    return damping if (damping[wanted] > NEGLIGIBLE_DAMPING).any() else None


def _parts_trained_on(design: Design) -> np.ndarray | None:
    """Which parts each fold trains on, (folds, parts); or None if it does not take them whole."""
    layout = design.layout
    placement = design.resources.placement
    if design.folds == 1:
        return None
    each_part = [layout.train[:, start:stop].any(1) for start, stop in layout.part_spans]
    trains_on = placement.largest(np.array(each_part).T)
    weights_if_whole = np.where(trains_on[:, layout.part], layout.train.max(0), 0)
    differs = (weights_if_whole != layout.train).any()
    # The last part is of the rows that no fold holds out, and often there are none.
    is_used = trains_on.any(0)[:-1].all()
    return None if placement.largest(differs) or not is_used else trains_on

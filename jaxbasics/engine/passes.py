"""The passes of `linear/passes.py` on a design's table, and a few that only the verbs need.

A solver on the host calls a method here with NumPy arrays, for a batch of fits. All folds share one
table, but each standardises it into *features* of its own. So a method turns coefficients of the
features into those of the table's columns, runs a pass, and turns the sums back.

To add a pass, write a function of one fit on one tile of rows, as those of `linear/tiles.py` are:

    def hvp(loss, tile, fit, theta, step, damping) -> Totals: ...

- A `Tile` has `x`, `y`, `offset`, and each fold's weights in `train` and `test`.
- It weights each row by its fold's `tile.train`, since it may also be given rows that it must skip.
  To be sure of getting the held-out rows, pass `run` the `spans` of all the rows.
- In `Totals`, `sums` are added over the tiles, `maxima` are the largest of them and of zero, and
  `per_row` is joined along its last axis. Each may be a tuple of arrays.

Then add a method that calls it, with a leading axis of fits on each argument and each result:

    totals = self.run(hvp, fits, self.to_table(fits, theta), self.to_table(fits, step), damping)
    return self.from_table(fits, totals.sums)

`Table.run` compiles it under `jax.vmap`. Two more steps are optional. `pass_shapes.pass_of` takes
a pass to cost as much as a gradient, so tell it of a dearer one. `ahead.py` can compile it early.

Some words:
- *Theta* is a fit's coefficients, (outputs, width), with the intercept last. `self.width` is that
  width, whereas the table is padded to `layout.width`.
- *Entries* are indices into a flattened theta: output · width + feature.
- A *part* is the rows that one fold is the first to hold out. The last part is the rows that no
  fold holds out. A *span* is a first row and a stop, in the layout's order.
- `blocks` counts a Hessian's Gram matrices: one for each output, 1 for all, or 0 for a diagonal.
- `damping` adds that multiple of the loss's *stiffness*, a positive curvature, to each row's own.
- `placement` sums or compares values across hosts, where several of them hold the rows.
- The results of fits that are not `wanted` mean nothing.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from jaxbasics.engine.arrow import Arrow, arrow_from_table, arrow_hessian
from jaxbasics.engine.design import Design
from jaxbasics.engine.few_rows import hessian_factor
from jaxbasics.engine.layout import Spans, median_row
from jaxbasics.engine.pass_shapes import (
    choose_fits_a_call,
    compile_hessian_ahead,
    hessian_room,
    pass_of,
)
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
SAMPLED_ROWS_PER_COLUMN = 1500
FEWEST_SAMPLED_TILES = 256  # since the rows of one tile may be alike
LEAST_SAMPLED_SHARE = 0.25  # of the median column's curvature, that a sample must give every column
NEGLIGIBLE_DAMPING = 1e-13  # just above the least that Newton's method asks for
QUADRATIC_STIFFNESS = 2  # of a squared error, whose curvature is 1; see `Derivatives.stiffness`
# If each entry of a Gram matrix errs by about eps, relative to the diagonal and with a sign of its
# own, the error's norm grows as √width · eps. That is no worst case, and this factor is empirical.
ROUNDING_MARGIN = 4

Entries = Int[np.ndarray, "fits chosen"]
Folds = Int[np.ndarray, " folds"]


class LowerHessians(NamedTuple):
    """For each of some folds, a Hessian L that curves no more than those of a few fits do.

    Those fits are the *probes*. Each row counts with its least curvature under any of them. So with
    one output and a convex loss, H - L is positive semidefinite for the Hessian H of each of the
    fold's own probes. That is not assured where L leaves terms out: those between several outputs,
    or all but the diagonal.
    """

    matrices: np.ndarray  # (folds, blocks, width, width), or diagonals (folds, outputs, width)
    # A diagonal that allows for the matrices' rounding. It is None if they are only diagonals.
    noise: Float[np.ndarray, "folds blocks width"] | None
    # Weighted sums over the rows, of the sizes of the loss's derivatives in the logits.
    total_slope: Float[np.ndarray, "folds probes"]
    total_curvature: Float[np.ndarray, "folds probes"]
    is_convex: Mask  # whether no row's loss curves downward


class Grams(NamedTuple):
    """Weighted sums over some rows of each fold, in its features, with y less its origin."""

    xx: Float[np.ndarray, "folds width width"]
    yx: Float[np.ndarray, "folds target_sets width"]
    yy: Float[np.ndarray, "folds target_sets"]
    y: Float[np.ndarray, "folds target_sets"]
    mass: Float[np.ndarray, " folds"]
    noise: Float[np.ndarray, "folds width"]  # a diagonal that allows for the rounding of xx


class CompiledPasses(Passes):
    """The passes over a table that is on the device, for solvers that run on the host.

    A call of a program takes `fits_per_call` fits. More take more calls, and fewer are padded.
    `linear/passes.py` has the inherited methods, such as `gradient`.
    """

    def __init__(self, design: Design, loss: Loss, dtype: Any, method: Method) -> None:
        self.xp = np
        self.loss = loss
        self.width = design.width
        self.design = design
        self.dtype = np.dtype(dtype)
        self.layout = design.layout
        self.table = design.table(dtype)
        self.fits_per_call = choose_fits_a_call(self.table, method)
        self.columns = design.columns.astype(dtype)
        self.outputs = design.layout.y.shape[1]
        # The allowance for a Gram matrix's rounding error, as a share of its diagonal.
        self.rounding_share = ROUNDING_MARGIN * self.width**0.5 * float(np.finfo(dtype).eps)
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
        many tiles. `per_row` is a last argument, (fits, ..., rows), of which each tile gets its own
        rows. The `static` keywords go to the function as they are, and each value is compiled.
        """
        if spans is None and function is tiles.evaluate and self.layout.test is not None:
            spans = np.broadcast_to([0, self.layout.rows], (len(fits.fold), 2))
        elif spans is None:
            spans = self.layout.train_spans[fits.fold]
        task = pass_of(self.table, function, self.loss, self.fits_per_call, arguments, static)
        task = task._replace(stride=stride)
        totals = self.table.run(task, (fits, *arguments), spans, wanted, per_row)
        if stride == 1:
            return totals
        return totals._replace(sums=jax.tree.map(lambda sums: stride * sums, totals.sums))

    def to_table(self, fits: Fit, theta: Any) -> Any:
        """Coefficients of the table's columns that give the same logits as theta does."""
        return self.columns.to_table(fits.fold, theta)

    def from_table(self, fits: Fit, values: Any) -> Any:
        """The transpose of `to_table`, which turns a gradient back into each fold's features."""
        return self.columns.from_table(fits.fold, values)

    def diagonal_from_table(self, fits: Fit, moments: Any) -> Any:
        """A Gram matrix's diagonal, from the table's weighted sums and sums of squares."""
        return self.columns.squares(fits.fold, moments[:, 0], moments[:, 1])

    def selection(self, fits: Fit, features: Int[Any, "fits chosen"], like: Any) -> Selection:
        """How to make these features from the table's columns. `like` is not needed here."""
        return self.columns.selection(fits.fold, features)

    def column_squares(self, fits: Fit) -> Coefs:
        """Each feature's weighted sum of squares over the training rows."""
        first, second, _ = self.design.moments
        return self.columns.squares(fits.fold, first[fits.fold], second[fits.fold])

    def hessian(
        self, fits: Fit, coef: Any, entries: Entries, damping: Scalars, wanted: Mask
    ) -> Float[np.ndarray, "fits chosen chosen"]:
        """The loss's Hessian in these entries, where theta is `coef` in them and zero elsewhere.

        They are padded so that few sizes are compiled. The padding repeats the first entry, with
        coefficients of zero.
        """
        count = entries.shape[1]
        room = hessian_room(count, self.outputs * self.layout.width)
        # A sweep follows a path of penalties, along which the entries grow in number.
        is_sweep = self.layout.test is not None
        if is_sweep and count > NEARLY_FULL * room:
            next_size = room + 1  # which is rounded up to the next padded size
            compile_hessian_ahead(self.table, self.loss, self.fits_per_call, next_size)
        padded_coef = np.zeros((len(coef), room))
        padded_coef[:, :count] = coef
        padded = entries[:, :1].repeat(room, axis=1)
        padded[:, :count] = entries
        return super().hessian(fits, padded_coef, padded, damping, wanted)[:, :count, :count]

    def hessian_factor(
        self, fits: Fit, theta: Thetas, entries: Entries, damping: Scalars
    ) -> Float[np.ndarray, "fits chosen rank"]:
        """B, where the Hessian in these entries is B · Bᵀ. It suits a table with few rows."""
        output, feature = np.divmod(entries, self.width)
        x = self.selection(fits, feature, like=None).of_columns(self._host_columns)
        return hessian_factor(x, output, self._row_curvature(fits, theta, damping))

    def sparse_hessian(
        self, fits: Fit, theta: Thetas, entries: Entries, damping: Scalars, wanted: Mask
    ) -> Float[np.ndarray, "fits chosen chosen"]:
        """The Hessian in these entries, made on the host from a sparse table's stored values."""
        output, feature = np.divmod(entries, self.width)
        features = self.selection(fits, feature, like=None)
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
        """Each row's weighted, damped second derivative; or a softmax's weighted probabilities."""
        if self.loss.form == "quadratic":  # all rows curve alike at any theta, so no pass is needed
            curvature = 1 + QUADRATIC_STIFFNESS * damping[:, None, None]
            return self.layout.train[fits.fold, None] * curvature
        theta = self.to_table(fits, theta)
        own_damping = _unless_negligible(damping, wanted=slice(None))
        return self.run(tile_hessians.row_curvature, fits, theta, own_damping).per_row

    @functools.cached_property
    def _sparse_columns(self) -> sparse.csr_array:
        return self.layout.sparse_rows(slice(None)).T.tocsr()

    @functools.cached_property
    def _host_columns(self) -> Float[np.ndarray, "width rows"]:
        return np.ascontiguousarray(self.layout.dense_rows(slice(None)).T)

    def hvp(self, fits: Fit, theta: Thetas, step: Thetas, damping: Scalars, wanted: Mask) -> Thetas:
        """The Hessian's product with a step."""
        return super().hvp(fits, theta, step, _unless_negligible(damping, wanted), wanted)

    def arrow(self, fits: Fit, theta: Thetas, damping: Scalars, wanted: Mask) -> Arrow:
        """The Hessian of a table with a large category: a diagonal, and a few full rows."""
        theta = self.to_table(fits, theta)
        own_damping = _unless_negligible(damping, wanted)
        totals = self.run(arrow_hessian, fits, theta, own_damping, wanted=wanted)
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
        self, folds: Folds, probes: Fit, thetas: np.ndarray, blocks: int
    ) -> LowerHessians:
        """`lower_hessians` for a preconditioner, which a sample of a tall table's rows can give.

        A sample may miss a rare column's values. The whole table is then read after all.
        """
        tile_rows = self.table.cut.tile_rows
        wanted_rows = max(SAMPLED_ROWS_PER_COLUMN * self.width, FEWEST_SAMPLED_TILES * tile_rows)
        stride = self.layout.rows // wanted_rows
        if stride > 1 and blocks and not self.design.resources.placement.rows_elsewhere:
            sampled = self.lower_hessians(folds, probes, thetas, blocks, stride)
            squares = self.column_squares(_fold_fits(folds))[:, None]
            if _sees_every_column(np.einsum("...ii->...i", sampled.matrices), squares):
                return sampled
        return self.lower_hessians(folds, probes, thetas, blocks)

    def lower_hessians(
        self,
        folds: Folds,
        probes: Fit,
        thetas: Float[np.ndarray, "#folds probes outputs width"],
        blocks: int,
        stride: int = 1,
    ) -> LowerHessians:
        """For each fold, a Hessian that curves no more than those at the probes' thetas.

        The arrays of `probes` are (folds, probes). Or they are (1, probes), if all folds share the
        probes, and then the table is read only once, by parts.
        """
        each_probe = Fit(probes.fold.ravel(), probes.target_set.ravel())
        each_theta = thetas.reshape(-1, *thetas.shape[2:])
        in_table = self.to_table(each_probe, each_theta).reshape(*thetas.shape[:-1], -1)
        no_damping = None
        arguments = probes, in_table, no_damping
        options = {"blocks": blocks, "stride": stride}
        probes_are_shared = len(thetas) < len(folds)
        if probes_are_shared and self.trains_on is not None:
            parts = self._run_by_part(tile_hessians.curvature, *arguments, **options)
            totals = _of_folds(parts, self.trains_on[folds])
        else:
            totals = self._run_by_fold(tile_hessians.curvature, folds, *arguments, **options)

        fits = _fold_fits(folds)
        table_matrices, derivative_sizes = totals.sums
        total_slope, total_curvature = np.moveaxis(derivative_sizes, -1, 0)
        is_convex = totals.maxima <= 0  # the maximum is of the rows' negated curvatures
        if blocks:
            matrices = self.gram_from_table(fits, table_matrices)
            noise = self._noise(fits, table_matrices, matrices)
        else:
            matrices = self.diagonal_from_table(fits, table_matrices)
            noise = None
        return LowerHessians(matrices, noise, total_slope, total_curvature, is_convex)

    def grams(self) -> tuple[np.ndarray, Grams, Grams | None]:
        """y's origin, the training rows' sums, and the held-out rows' if those are free.

        They are free if each fold holds out exactly its own part, whose sums are already known.
        The origin is a middling value of y, which is subtracted so that the sums keep their digits.
        """
        layout = self.layout
        placement = self.design.resources.placement
        origin = np.zeros(len(layout.y))
        if self.columns.has_intercept:
            y = less_offset(layout.y, layout.offset)
            origin = placement.pool(median_row(y[:, 0].T, layout.train.sum(0)))[0]

        folds = np.arange(self.design.folds)
        fits = _fold_fits(folds)
        if self.trains_on is None:
            parts = None
            totals = self._run_by_fold(tiles.least_squares, folds, origin[None])
        else:
            parts = self._run_by_part(tiles.least_squares, origin[None])
            totals = _of_folds(parts, self.trains_on)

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
            weights_if_own_part = np.where(layout.part == folds[:, None], layout.train.max(0), 0)
            if not placement.largest((weights_if_own_part != layout.test).any()):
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

    def _run_by_fold(
        self, function: Callable[..., Totals], folds: Folds, *arguments: Any, **options: Any
    ) -> Totals:
        """Each fold's totals over all its training rows, by `function(loss, tile, fit, part, ...)`.

        An argument's leading axis is of the folds, or has length 1 if they share it.
        """
        part = np.full(len(folds), WHOLE_FOLD)
        arguments = _repeated(arguments, len(folds))
        return self.run(function, _fold_fits(folds), part, *arguments, **options)

    def _run_by_part(
        self, function: Callable[..., Totals], *arguments: Any, **options: Any
    ) -> Totals:
        """Each part's totals, by the same kind of function. All parts share the arguments."""
        assert self.trains_on is not None
        part = np.arange(self.design.folds + 1)
        # `tiles.part_weight` gives a part the same weights whatever the fold, so any will do.
        any_fold = _fold_fits(np.zeros_like(part))
        arguments = _repeated(arguments, len(part))
        spans = self.layout.part_spans
        is_used = self.trains_on.any(0)
        return self.run(
            function, any_fold, part, *arguments, spans=spans, wanted=is_used, **options
        )

    def _noise(self, fits: Fit, in_table: np.ndarray, in_features: np.ndarray) -> np.ndarray:
        """Rounding is a share of the diagonal, as it was before any centring made it smaller."""
        uncentred = self.columns._replace(shift=None).squares(
            fits.fold, in_table[..., -1, :], np.einsum("...ii->...i", in_table)
        )
        return self.rounding_share * np.maximum(uncentred, np.einsum("...ii->...i", in_features))


def _fold_fits(folds: Folds) -> Fit:
    """One fit for each fold, with no target set, for a function that does not choose one by it."""
    return Fit(fold=folds, target_set=None)


def _repeated(arguments: tuple, count: int) -> tuple:
    """With a leading axis of this length on every array."""
    return jax.tree.map(lambda each: np.broadcast_to(each, (count, *each.shape[1:])), arguments)


def _of_folds(parts: Totals, trains_on: Bool[np.ndarray, "folds parts"]) -> Totals:
    """Each fold's totals, from those of the parts that it trains on.

    They are added, and not subtracted from the whole, so that no enormous held-out row reaches it.
    """

    def combined(combine: np.ufunc, each_part: np.ndarray) -> np.ndarray:
        return np.array([combine.reduce(each_part[own]) for own in trains_on])

    sums = jax.tree.map(functools.partial(combined, np.add), parts.sums)
    maxima = jax.tree.map(functools.partial(combined, np.maximum), parts.maxima)
    return Totals(sums, maxima)


def _sees_every_column(diagonal: np.ndarray, squares: np.ndarray) -> bool:
    """Whether a sampled Hessian gives no column far less curvature than it gives the usual one."""
    curvature = np.where(squares > 0, diagonal / squares, np.nan)
    usual = np.median(np.nan_to_num(curvature), axis=-1, keepdims=True)
    return not (curvature <= LEAST_SAMPLED_SHARE * usual).any()


def _unless_negligible(damping: Scalars, wanted: Mask | slice) -> Scalars | None:
    """The damping, or None, for which a pass skips the stiffness.

    Most steps are undamped, and the stiffness costs a pass as much as all its other work.
    """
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

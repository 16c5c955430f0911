"""The passes over the rows, as the solvers call them: each for a batch of fits.

The functions themselves are in `tiles.py` and `tile_hessians.py`, and are written for one fit.
A subclass's `run` applies `jax.vmap` to them, and says how they go over the table:
`traced.py` has all of x as its one tile, and the engine loops over tiles in compiled programs. The
engine's table is also shared by all folds, so it has to translate between the table's columns and
each fold's own standardised features.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from jaxbasics.linear import tile_hessians, tiles
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.stopping import HeldOut, logit_scale
from jaxbasics.linear.tiles import WHOLE_FOLD, Fit, Selection, Totals
from jaxbasics.solvers.driver import Mask, Scalars

Thetas = Float[Any, "fits outputs width"]
PerRow = Float[Any, "fits rows"]
Coefs = Float[Any, "fits width"]  # of one output


class Measurement(NamedTuple):
    """The training loss at some thetas, and what the step that led there did."""

    loss: Scalars
    gradient: Thetas
    movement: Scalars  # the most that a training row's logit moved
    unit: Scalars  # see `logit_scale`
    held_out: HeldOut | None


class Passes:
    """The sums over the rows that a solver may ask for. A subclass supplies `run`.

    `fits` is a `Fit` of arrays, with an entry for each fit of the batch. The results of fits that
    are not `wanted` mean nothing.
    """

    xp: Any
    loss: Loss
    width: int  # of theta: the features and the intercept

    def run(
        self,
        function: Callable[..., Totals],
        fits: Fit,
        *arguments: Any,
        wanted: Mask | None = None,
        per_row: Any = None,
        **static: Any,
    ) -> Totals:
        """A function of `tiles.py`, for each fit and its own arguments, over all the rows.

        `per_row` is a last argument that has the rows as its last axis.
        """
        raise NotImplementedError

    def column_squares(self, fits: Fit) -> Coefs:
        """Each feature's weighted sum of squares over the training rows."""
        raise NotImplementedError

    # From a fold's features to the table's columns and back. Here the two are the same.

    def to_table(self, fits: Fit, theta: Any) -> Any:
        """Coefficients that give the same logits on the table's columns."""
        return theta

    def from_table(self, fits: Fit, values: Any) -> Any:
        """The transpose of `to_table`, which is how a gradient or a row of the table translates."""
        return values

    def diagonal_from_table(self, fits: Fit, moments: Any) -> Any:
        """A Gram matrix's diagonal, from the table's weighted sums and sums of squares."""
        return moments[:, 1]

    def gram_from_table(self, fits: Fit, gram: Any) -> Any:
        return self.from_table(fits, self.from_table(fits, gram).mT).mT

    def selection(self, fits: Fit, features: Int[Any, "fits chosen"], like: Any) -> Selection:
        return Selection(features, self.xp.ones_like(like), self.xp.zeros_like(like))

    # For smooth losses

    def gradient(self, fits: Fit, theta: Thetas) -> Thetas:
        totals = self.run(tiles.gradient, fits, self.to_table(fits, theta))
        return self.from_table(fits, totals.sums)

    def evaluate(self, fits: Fit, theta: Thetas, step: Thetas, wanted: Mask) -> Measurement:
        arguments = self.to_table(fits, theta), self.to_table(fits, step)
        totals = self.run(tiles.evaluate, fits, *arguments, wanted=wanted)
        gradient, scalars = totals.sums
        loss, slope_size, stiffness, *held_out = scalars.T
        return Measurement(
            loss=loss,
            gradient=self.from_table(fits, gradient),
            movement=totals.maxima,
            unit=logit_scale(self.xp, self.loss, slope_size, stiffness),
            held_out=HeldOut(*held_out) if held_out else None,
        )

    def hessian(
        self,
        fits: Fit,
        coef: Float[Any, "fits chosen"],
        entries: Int[Any, "fits chosen"],
        damping: Scalars,
        wanted: Mask,
    ) -> Float[Any, "fits chosen chosen"]:
        """In these entries of the flattened theta, which must include all that are not zero."""
        output, feature = entries // self.width, entries % self.width
        arguments = coef, output, self.selection(fits, feature, coef), damping
        return self.run(tile_hessians.hessian, fits, *arguments, wanted=wanted).sums

    def hessian_factor(
        self, fits: Fit, theta: Thetas, entries: Int[Any, "fits chosen"], damping: Scalars
    ) -> Float[Any, "fits chosen rank"]:
        """B, where the Hessian in these entries is B · Bᵀ. Only the verbs' plans ask for it."""
        raise NotImplementedError

    def sparse_hessian(
        self,
        fits: Fit,
        theta: Thetas,
        entries: Int[Any, "fits chosen"],
        damping: Scalars,
        wanted: Mask,
    ) -> Float[Any, "fits chosen chosen"]:
        """`hessian`, from a sparse table's stored values alone. Only the verbs ask for it."""
        raise NotImplementedError

    def hvp(self, fits: Fit, theta: Thetas, step: Thetas, damping: Scalars, wanted: Mask) -> Thetas:
        arguments = self.to_table(fits, theta), self.to_table(fits, step), damping
        return self.from_table(
            fits, self.run(tile_hessians.hvp, fits, *arguments, wanted=wanted).sums
        )

    def rough_hessian(
        self, fits: Fit, theta: Thetas, damping: Scalars, blocks: int, wanted: Mask
    ) -> Any:
        """(fits, blocks, width, width), or with no blocks the diagonal, in the shape of theta."""
        if blocks and theta.shape[1] > 1:
            return self.class_grams(fits, theta, damping, blocks, wanted)
        whole = self.xp.full(len(theta), WHOLE_FOLD, self.xp.int32)
        probes = Fit(fits.fold[:, None], fits.target_set[:, None])
        arguments = whole, probes, self.to_table(fits, theta)[:, None], damping
        found, _ = self.run(
            tile_hessians.curvature, fits, *arguments, wanted=wanted, blocks=blocks
        ).sums
        if blocks:
            return self.gram_from_table(fits, found)
        return self.diagonal_from_table(fits, found)

    def class_grams(
        self, fits: Fit, theta: Thetas, damping: Scalars | None, blocks: int, wanted: Mask
    ) -> Float[Any, "fits blocks width width"]:
        like = theta[:, 0]
        every_feature = self.xp.arange(self.width, dtype=self.xp.int32)
        features = self.selection(fits, self.xp.broadcast_to(every_feature, like.shape), like)
        arguments = theta, features, damping
        return self.run(
            tile_hessians.class_grams, fits, *arguments, wanted=wanted, blocks=blocks
        ).sums

    def arrow(self, fits: Fit, theta: Thetas, damping: Scalars, wanted: Mask) -> Any:
        """The Hessian of a table with a large category. See `engine/arrow.py`."""
        raise NotImplementedError

    def margins(
        self, fits: Fit, direction: Thetas, present: Bool[Any, "fits outputs"], wanted: Mask
    ) -> Float[Any, "fits 2"]:
        arguments = self.to_table(fits, direction), present
        return self.run(tiles.margins, fits, *arguments, wanted=wanted).maxima

    def concavity(self, fits: Fit, theta: Thetas) -> Totals:
        return self.run(tiles.concavity, fits, self.to_table(fits, theta))

    # For kinked losses, whose solvers keep a value for each row

    def matvec(self, fits: Fit, coef: Coefs) -> PerRow:
        return self.run(tiles.matvec, fits, self.to_table(fits, coef[:, None])).per_row[:, 0]

    def rmatvec(self, fits: Fit, values: PerRow) -> Coefs:
        found = self.run(tiles.transposed_matvec, fits, per_row=values[:, None]).sums
        return self.from_table(fits, found)[:, 0]

    def gram(self, fits: Fit, values: PerRow) -> Float[Any, "fits width width"]:
        found = self.run(tiles.gram, fits, per_row=values[:, None]).sums
        return self.gram_from_table(fits, found)[:, 0]

    def gram_diagonal(self, fits: Fit, values: PerRow) -> Coefs:
        found = self.run(tiles.gram_diagonal, fits, per_row=values[:, None]).sums
        return self.diagonal_from_table(fits, found)[:, 0]

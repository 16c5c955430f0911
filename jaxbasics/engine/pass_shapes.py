"""The shapes in which a pass is compiled: the fits in one call, and the padding of a Hessian.

Each new shape costs a compilation. So these depend on the table and the method, and never on the
grid. `passes.py` runs the passes in these shapes, and `ahead.py` compiles them early.
"""

from collections.abc import Callable

import numpy as np

from jaxbasics.engine.layout import Layout
from jaxbasics.engine.resources import rounded_up
from jaxbasics.engine.table import Pass, Table
from jaxbasics.linear import tile_hessians, tiles
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.plan import Method
from jaxbasics.linear.tiles import Fit, Selection

FEWEST_ENTRIES = 64  # that a working set's Hessian is padded to
FINELY_PADDED_ENTRIES = 256  # beyond these, the padding's arithmetic outweighs the compiling
KINKED_CELLS = 2**15  # fits × rows in one batch, few enough for its arrays to stay in cache
MOST_BLOCKS_OF_LOGITS = 16  # times the usual number, in a call that has many targets
# These are given None for the loss, so that all losses share their programs.
NEEDS_NO_LOSS = {
    tiles.least_squares,
    tiles.matvec,
    tiles.transposed_matvec,
    tiles.gram,
    tiles.gram_diagonal,
}


def choose_fits_a_call(table: Table, method: Method) -> int:
    """The fits in one call of a pass. It does not depend on the grid, so all grids share it."""
    target_sets, outputs, rows = table.layout.y.shape
    problems = len(table.layout.train) * target_sets  # each is one fold with one target set
    if method is Method.LBFGS:
        logits = table.resources.sizes(table.dtype).logits_per_row
        penalties_at_once = max(logits // (problems * outputs), 1)
        most_fits = max(MOST_BLOCKS_OF_LOGITS * logits // outputs, 1)
        return min(problems * penalties_at_once, most_fits)
    if outputs > table.resources.sizes(table.dtype).logits_per_row:  # one fit fills a call
        return 1
    if method is Method.CLASS_BLOCKS:
        return problems
    if method in (Method.INTERIOR_POINT, Method.MULTIPLIERS):
        is_one_fit = problems == 1 and table.layout.test is None
        problems = 1 if is_one_fit else max(KINKED_CELLS // rows, 1)
    return table.layout.fits_per_call(problems)


def pass_of(
    table: Table, function: Callable, loss: Loss, fits_per_call: int, arguments: tuple, static: dict
) -> Pass:
    """How to run this function: the fits in one call, and an estimate of each one's work.

    One fit's Gram matrix is often work enough for a call, so such a pass may take a single fit.
    """
    layout = table.layout
    logits = 2 * layout.y.shape[1]
    if function is tile_hessians.class_grams:
        return Pass(function, loss, 1, logits + layout.width, tuple(static.items()), by_slab=True)
    if function is tile_hessians.hessian:
        side = arguments[0].shape[1]
    else:  # of one square matrix that costs as much as all the blocks
        blocks = 1 if function in (tiles.gram, tiles.least_squares) else static.get("blocks", 0)
        side = int(layout.width * blocks**0.5)
    # These run once for each fold, or for each part.
    if function in (tile_hessians.curvature, tiles.least_squares):
        folds = len(layout.train)
        fits_per_call = min(fits_per_call, folds + 1 if folds > 1 else 1)
    if side:
        logits = side**2 // layout.width + 1
        if layout.rows * side**2 * fits_per_call > table.resources.sizes(table.dtype).gram_work:
            fits_per_call = 1
    own_loss = None if function in NEEDS_NO_LOSS else loss
    return Pass(function, own_loss, fits_per_call, logits, tuple(static.items()))


def hessian_room(entries: int, every_entry: int) -> int:
    """The size that a Hessian is padded to. Each size is compiled, so there are few."""
    room = rounded_up(max(entries, FEWEST_ENTRIES))
    if room > FINELY_PADDED_ENTRIES:
        room = rounded_up(entries, significant_bits=2)
    return min(room, every_entry)


def compile_hessian_ahead(table: Table, loss: Loss, fits_per_call: int, entries: int) -> None:
    """Begin to compile the Hessian's pass for this many entries, in another thread."""
    layout = table.layout
    coef = np.zeros((1, hessian_room(entries, layout.y.shape[1] * layout.width)))
    index = coef.astype(int)
    arguments = coef, index, selection_like(layout, coef.shape[1]), np.zeros(1)
    task = pass_of(table, tile_hessians.hessian, loss, fits_per_call, arguments, {})
    table.compile_ahead(task, (Fit(index[:, 0], index[:, 0]), *arguments))


def selection_like(layout: Layout, features: int) -> Selection:
    """One fit's selection of this many features, with any values."""
    real = np.zeros((1, features))
    index = real.astype(int)
    blanks = (index, real) if len(layout.blank_columns) else ()
    return Selection(index, real, real, *blanks)

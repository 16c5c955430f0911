"""The choice of solver, from the loss, the penalty and the table's shape.

Every threshold that chooses a linear model's *method* is in this file; a method keeps its own batch
sizes and step counts. Both the pure `solve` and the *verbs* (`fit`, `sweep` and the like) ask
`plan`, and no choice depends on the device. A verb may first try a quick method, which checks each
of its answers, and the exact method then redoes those that failed.

A loss's `form` is "quadratic", "convex" (the log loss, Poisson, Gamma, Huber), "smooth" (but maybe
not convex: Tweedie, focal, the user's own) or "kinked" (hinge, pinball).
"""

import enum
from typing import NamedTuple

from jaxbasics import losses
from jaxbasics.linear.loss import Loss
from jaxbasics.linear.penalty import PenaltyOrBounds

# A Gram matrix is made for fewer features than these, as (dense, sparse).
WIDEST_FOR_RIDGE = (6000, 1024)  # one factorisation serves every penalty
WIDEST_FOR_QR = (6000, 2048)  # it reads a sparse table as dense rows, a few at a time
WIDEST_FOR_STEPS = (2048, 512)  # one is made and factorised again and again

# In coefficients: outputs × columns.
LARGEST_HESSIAN = 1024  # that Newton's method holds whole; beyond it, conjugate gradients
# The same where conjugate gradients are cheap: for a softmax, whose blocks precondition them well,
# and under L2 for a sparse table, whose products cost far less than its Hessian.
LARGEST_AVOIDABLE_HESSIAN = 256
LARGEST_WORKING_SET = 2048  # under L1, whose Hessian is held whole
LARGEST_FOR_TALL_LASSO = 512  # working set, if sparse; beyond it, conjugate gradients are quicker
LARGEST_BESIDE_LEVELS = 64  # working set; eliminating a category's levels is quicker than more
FEWEST_FOR_WORKING_SETS = 128  # with fewer, choosing among them saves nothing

MOST_BLOCK_CELLS = 2**25  # in one fit's blocks for each class; beyond it, the classes share one
MOST_ROTATED_CELLS = 2**20  # of a sparse table, which becomes dense when it is rotated
FEW_ROWS = 1000  # training rows × outputs, up to which a wide table's Hessian is held as a factor
MOST_FACTOR_CELLS = 2**23  # of that factor, and of the host's copy of the table
ROWS_PER_COLUMN_FOR_LASSO = 2  # with more, the lasso is solved on the Gram matrix alone
ROWS_PER_COEFFICIENT_TO_SHARE = 100  # with more, the folds' fits agree on each row's curvature
# A pass over a table this small takes about a hundredth of the time that compiling it does.
FEW_LOGITS = 2**15  # rows × outputs
FEW_PRODUCTS = 2**22  # logits × features
FEWEST_STEPS_FOR_QUICK = 100  # a lower `max_steps` is a wish to see the exact method stop there


class Method(enum.Enum):
    RIDGE = "one factorisation of the Gram matrix, for all penalties"
    LASSO = "the active-set method, on the Gram matrix"
    LBFGS = "L-BFGS along the path of L2 penalties"
    CLASS_BLOCKS = "L-BFGS for a softmax, one penalty at a time, under a block for each class"
    LEAST_SQUARES = "an orthogonal factorisation"
    NEWTON = "proximal Newton"
    INTERIOR_POINT = "the interior-point method"
    MULTIPLIERS = "the method of multipliers"


class Facts(NamedTuple):
    """What the choice rests on. The defaults are those of the pure `solve`."""

    loss: Loss
    rows: int
    features: int
    outputs: int  # that one fit solves together
    is_sparse: bool
    has_l1: bool  # or anything else that has kinks: another penalty, or bounds
    l2_is_one_number: bool  # for all features
    target_sets: int = 1  # that are solved apart, such as shuffles of y
    is_plain: bool = True  # the objective is a sum over rows, and no subclass has changed it
    under_verb: bool = False  # so shapes may change from step to step, and the objective is plain
    is_search: bool = False  # only held-out scores are wanted, to 0.1%
    l2_has_one_pattern: bool = False  # the candidates' l2 are multiples of one another
    is_unpenalised: bool = False  # known to be so for some candidate
    free_features: int = 0  # the most that any candidate leaves without l2
    huber_may_be_narrow: bool = True  # its `delta` may be far below the targets' spread
    has_category: bool = False  # a sparse table that is mostly one category's many dummies
    rows_elsewhere: bool = False  # other hosts hold some of them
    max_steps: int | None = None
    penalty_or_bounds: PenaltyOrBounds | None = None


class Plan(NamedTuple):
    exact: Method
    quick: Method | None
    row_space: bool  # rotate the features into the span of the rows first
    huber_start: bool  # begin a narrow Huber loss at the interior-point method's answer
    holds_hessian: bool  # in all coefficients at once
    tests_null_space: bool  # to find partial separation, which takes the whole Hessian once
    working_sets: bool  # under Newton's method
    sparse_working_sets: bool  # their Hessians are made from the stored values alone
    largest_working_set: int
    few_rows: bool  # the Hessian is held as a factor, and solved in the rows' space
    # A preconditioner's Gram matrices: one for each output, 1 for all, or 0 for only a diagonal.
    blocks: int
    eliminates_levels: bool  # a category's, as the preconditioner in place of those
    preconditions: bool  # conjugate gradients
    folds_share_curvature: bool  # under L-BFGS, so that one Gram matrix of the table serves all
    # Whether a sweep, its default grid and its refit all pad their fits to one shape. They run the
    # same passes in float64, which are then compiled once.
    shares_programs: bool


def plan(facts: Facts) -> Plan:
    loss = facts.loss
    row_space = _fits_in_row_space(facts)
    if row_space:
        facts = facts._replace(features=facts.rows, is_sparse=False, has_category=False)
    size = facts.outputs * (facts.features + 1)
    few_rows = not row_space and _has_few_rows(facts)
    hessian = _hessian_limits(facts, few_rows)
    working_sets = facts.has_l1 and facts.under_verb and size > FEWEST_FOR_WORKING_SETS
    is_plain_loss = facts.is_plain and facts.penalty_or_bounds is None
    return Plan(
        exact=_exact_method(facts),
        quick=_quick_method(facts) if facts.under_verb else None,
        row_space=row_space,
        huber_start=is_plain_loss and _is_nearly_kinked(facts) and _suits_interior_point(facts),
        holds_hessian=size <= hessian.largest_whole and _has_columns(facts),
        tests_null_space=size <= LARGEST_HESSIAN and _has_columns(facts),
        working_sets=working_sets,
        sparse_working_sets=working_sets and facts.is_sparse and _host_has_curvature(facts),
        largest_working_set=hessian.largest_working_set,
        few_rows=few_rows,
        blocks=hessian.blocks,
        eliminates_levels=_eliminates_levels(facts),
        # Plain steps stay in the span of the rows, and so end at the shortest of many optima.
        preconditions=not (facts.is_unpenalised and facts.features >= facts.rows),
        folds_share_curvature=facts.rows >= ROWS_PER_COEFFICIENT_TO_SHARE * size,
        shares_programs=facts.has_l1 and loss.form != "kinked" and _is_small(facts),
    )


class _HessianLimits(NamedTuple):
    """In coefficients. Beyond them, conjugate gradients run under a preconditioner of `blocks`."""

    largest_whole: int
    largest_working_set: int
    blocks: int = 0


def _hessian_limits(facts: Facts, few_rows: bool) -> _HessianLimits:
    if _eliminates_levels(facts):
        return _HessianLimits(0, LARGEST_BESIDE_LEVELS)
    blocks = 0
    if _has_gram(facts, WIDEST_FOR_STEPS) and facts.is_plain:
        cells = facts.outputs * (facts.features + 1) ** 2
        blocks = facts.outputs if cells <= MOST_BLOCK_CELLS else 1

    if few_rows:
        largest = MOST_FACTOR_CELLS // (facts.rows * facts.outputs)
        return _HessianLimits(largest, largest, 0 if facts.has_l1 else blocks)
    if _is_tall_sparse_lasso(facts):
        return _HessianLimits(LARGEST_FOR_TALL_LASSO, LARGEST_FOR_TALL_LASSO)
    if _is_dense_softmax_lasso(facts) and blocks > 1:
        return _HessianLimits(LARGEST_AVOIDABLE_HESSIAN, LARGEST_AVOIDABLE_HESSIAN, blocks)
    if facts.has_l1:
        return _HessianLimits(LARGEST_HESSIAN, LARGEST_WORKING_SET)

    products_are_cheap = facts.is_sparse or (facts.outputs > 1 and blocks > 0)
    is_avoidable = products_are_cheap and facts.is_plain and not facts.is_unpenalised
    largest = LARGEST_AVOIDABLE_HESSIAN if is_avoidable else LARGEST_HESSIAN
    return _HessianLimits(largest, LARGEST_WORKING_SET, blocks)


def _exact_method(facts: Facts) -> Method:
    form = facts.loss.form if facts.is_plain else "smooth"
    if form == "kinked":
        return Method.INTERIOR_POINT if _suits_interior_point(facts) else Method.MULTIPLIERS
    dense_and_traced = not (facts.under_verb or facts.is_sparse)  # the closed form takes any width
    can_factorise = dense_and_traced or _has_gram(facts, WIDEST_FOR_QR)
    is_ridge = form == "quadratic" and not facts.has_l1
    if is_ridge and can_factorise and not _eliminates_levels(facts):
        return Method.LEAST_SQUARES
    return Method.NEWTON


def _quick_method(facts: Facts) -> Method | None:
    loss = facts.loss
    has_few_steps = facts.max_steps is not None and facts.max_steps < FEWEST_STEPS_FOR_QUICK
    if loss.form == "kinked" or has_few_steps:
        return None
    if loss.form == "quadratic" and facts.has_l1:
        is_tall = facts.rows >= ROWS_PER_COLUMN_FOR_LASSO * facts.features
        suits = facts.is_search and is_tall and _has_gram(facts, WIDEST_FOR_STEPS)
        return Method.LASSO if suits and facts.outputs == 1 else None
    if facts.has_l1:
        return None
    if loss.form == "quadratic" and _has_few_rows(facts) and facts.target_sets == 1:
        return Method.NEWTON  # in the rows' space it is quicker than a Gram matrix of the features
    if loss.form == "quadratic" and _has_gram(facts, WIDEST_FOR_RIDGE):
        return Method.RIDGE
    if _eliminates_levels(facts):  # only the penalty holds a rare level, too weakly for float32
        return None
    if _suits_class_blocks(facts):
        return Method.CLASS_BLOCKS
    # Where there are several minima, the one wanted is that which Newton's method reaches.
    several_minima = loss.form == "smooth" and (loss.link == "logit" or facts.outputs > 1)
    nearly_kinked = _is_nearly_kinked(facts)
    suits = facts.is_search and facts.l2_has_one_pattern and not (several_minima or nearly_kinked)
    return Method.LBFGS if suits else None


def _is_nearly_kinked(facts: Facts) -> bool:
    """Huber's loss, where too few rows are on its parabola to give the Hessian its full rank.

    That is so if the parabola is narrow. With as many features as rows, it is so for any width, but
    the interior-point method pays only where it can take many small fits at once.
    """
    is_small_and_square = facts.rows <= facts.features <= LARGEST_AVOIDABLE_HESSIAN
    is_l2_search = facts.is_search and not (facts.has_l1 or facts.is_unpenalised)
    has_few_on_parabola = facts.huber_may_be_narrow or (is_l2_search and is_small_and_square)
    return facts.loss.function is losses.huber and has_few_on_parabola


def _suits_class_blocks(facts: Facts) -> bool:
    """A softmax under L2. One small fit is left to Newton's method, which holds its Hessian."""
    is_softmax = facts.loss.function is losses.log_loss and facts.outputs > 1
    is_large = facts.outputs * (facts.features + 1) > LARGEST_AVOIDABLE_HESSIAN
    has_one_path = facts.l2_has_one_pattern and facts.target_sets == 1
    has_gram = _has_gram(facts, WIDEST_FOR_STEPS)
    return is_softmax and has_one_path and has_gram and (facts.is_search or is_large)


def _is_tall_sparse_lasso(facts: Facts) -> bool:
    """Its products are cheap, and its many rows keep the Hessian well conditioned."""
    is_lasso = facts.loss.form == "quadratic" and facts.has_l1 and facts.penalty_or_bounds is None
    is_tall = facts.rows >= ROWS_PER_COLUMN_FOR_LASSO * facts.features
    return facts.under_verb and facts.is_sparse and is_lasso and is_tall


def _is_dense_softmax_lasso(facts: Facts) -> bool:
    """Its working set's Hessian costs as much as hundreds of products with that Hessian."""
    is_softmax = facts.loss.function is losses.log_loss and facts.loss.couples_outputs
    is_lasso = facts.has_l1 and facts.penalty_or_bounds is None
    return facts.under_verb and is_softmax and is_lasso and not facts.is_sparse


def _eliminates_levels(facts: Facts) -> bool:
    """A Newton step then costs only a few passes, however many levels the category has.

    Without a penalty the dummies have many optima, and this would change which one is found.
    """
    has_hessian = facts.loss.form != "kinked"
    is_excluded = facts.is_unpenalised or facts.rows_elsewhere or _has_few_rows(facts)
    has_groups = facts.penalty_or_bounds is not None and facts.penalty_or_bounds.penalty is not None
    return facts.has_category and has_hessian and not (is_excluded or has_groups)


def _fits_in_row_space(facts: Facts) -> bool:
    """Under one L2 penalty the optimum lies in the span of the rows, and a rotation keeps norms."""
    if facts.has_l1 or not (facts.l2_is_one_number and facts.is_plain) or facts.rows_elsewhere:
        return False
    if facts.features <= facts.rows:
        return False
    if not facts.is_sparse:
        return True
    # Ridge gains most, since one factorisation then serves every penalty.
    is_ridge = facts.loss.form == "quadratic"
    most_cells = MOST_FACTOR_CELLS if is_ridge else MOST_ROTATED_CELLS
    return facts.under_verb and facts.rows * facts.features <= most_cells


def _has_few_rows(facts: Facts) -> bool:
    """For L1, or an l2 for each feature, which a rotation into the rows' span would not keep."""
    is_small = facts.rows * facts.outputs <= FEW_ROWS
    is_wide = facts.rows < facts.features <= MOST_FACTOR_CELLS // facts.rows
    has_one_optimum = facts.has_l1 or 2 * facts.free_features < facts.rows
    return _host_has_curvature(facts) and is_small and is_wide and has_one_optimum


def _host_has_curvature(facts: Facts) -> bool:
    """Whether the host can take a Hessian's square root: it has every row, and none curves down."""
    if not facts.under_verb or facts.rows_elsewhere:
        return False
    if facts.outputs > 1 and not facts.loss.couples_outputs:  # targets that only a penalty joins
        return False
    return facts.loss.is_convex and facts.loss.form != "kinked"


def _is_small(facts: Facts) -> bool:
    logits = facts.rows * facts.outputs * facts.target_sets
    return logits <= FEW_LOGITS and logits * facts.features <= FEW_PRODUCTS


def _has_columns(facts: Facts) -> bool:
    """JAX's own sparse matrices, which the pure `solve` takes, offer only products."""
    return facts.under_verb or not facts.is_sparse


def _suits_interior_point(facts: Facts) -> bool:
    """Its few dozen Gram matrices cost less than the multipliers' products, even if x is sparse."""
    return _has_columns(facts) and facts.features < max(WIDEST_FOR_STEPS)


def _has_gram(facts: Facts, widest: tuple[int, int]) -> bool:
    dense, sparse = widest
    return _has_columns(facts) and facts.features < (sparse if facts.is_sparse else dense)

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

# A Gram matrix is made for fewer features than these, as (dense, sparse).
WIDEST_FOR_RIDGE = (6000, 1024)  # one factorisation serves every penalty
WIDEST_FOR_QR = (6000, 2048)  # it reads a sparse table as dense rows, a few at a time
WIDEST_FOR_STEPS = (2048, 512)  # one is made and factorised again and again

# In coefficients: outputs × columns.
LARGEST_HESSIAN = 1024  # that Newton's method holds whole; beyond it, conjugate gradients
# The same under L2 alone, where conjugate gradients are cheap: for a softmax, whose blocks
# precondition them well, and for a sparse table, whose products cost far less than its Hessian.
LARGEST_AVOIDABLE_HESSIAN = 256
LARGEST_WORKING_SET = 2048  # under L1, whose Hessian is held whole
LARGEST_BESIDE_LEVELS = 64  # working set; eliminating a category's levels is quicker than more
FEWEST_FOR_WORKING_SETS = 128  # with fewer, choosing among them saves nothing

MOST_BLOCK_CELLS = 2**25  # in one fit's blocks for each class; beyond it, the classes share one
MOST_ROTATED_CELLS = 2**20  # of a sparse table, which becomes dense when it is rotated
FEW_ROWS = 1000  # training rows × outputs, up to which a wide table's Hessian is held as a factor
MOST_FACTOR_CELLS = 2**23  # of that factor, and of the host's copy of the table
ROWS_A_COLUMN_FOR_LASSO = 2  # with more, the lasso is solved on the Gram matrix alone
ROWS_A_COEFFICIENT_TO_SHARE = 100  # with more, the folds' fits agree on each row's curvature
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
    has_l1: bool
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


def plan(facts: Facts) -> Plan:
    loss = facts.loss
    row_space = _fits_in_row_space(facts)
    if row_space:
        facts = facts._replace(features=facts.rows, is_sparse=False, has_category=False)
    size = facts.outputs * (facts.features + 1)
    has_gram = _has_gram(facts, WIDEST_FOR_STEPS)

    has_only_l2 = facts.is_plain and not (facts.has_l1 or facts.is_unpenalised)
    products_are_cheap = facts.is_sparse or (facts.outputs > 1 and has_gram)
    is_avoidable = has_only_l2 and products_are_cheap
    largest_hessian = LARGEST_AVOIDABLE_HESSIAN if is_avoidable else LARGEST_HESSIAN
    largest_working_set = LARGEST_WORKING_SET
    few_rows = not row_space and _has_few_rows(facts)
    if few_rows:
        largest_hessian = largest_working_set = MOST_FACTOR_CELLS // (facts.rows * facts.outputs)
    blocks = facts.outputs if size * (facts.features + 1) <= MOST_BLOCK_CELLS else 1
    eliminates_levels = _eliminates_levels(facts)
    if eliminates_levels:
        largest_hessian = 0
        largest_working_set = LARGEST_BESIDE_LEVELS
        blocks = 0
    working_sets = facts.has_l1 and facts.under_verb and size > FEWEST_FOR_WORKING_SETS
    is_huber = loss.function is losses.huber and facts.is_plain
    return Plan(
        exact=_exact_method(facts),
        quick=_quick_method(facts) if facts.under_verb else None,
        row_space=row_space,
        huber_start=is_huber and facts.huber_may_be_narrow and _suits_interior_point(facts),
        holds_hessian=size <= largest_hessian and _has_columns(facts),
        tests_null_space=size <= LARGEST_HESSIAN and _has_columns(facts),
        working_sets=working_sets,
        sparse_working_sets=working_sets and facts.is_sparse and _host_has_curvature(facts),
        largest_working_set=largest_working_set,
        few_rows=few_rows,
        blocks=blocks if has_gram and facts.is_plain and not facts.has_l1 else 0,
        eliminates_levels=eliminates_levels,
        # Plain steps stay in the span of the rows, and so end at the shortest of many optima.
        preconditions=not (facts.is_unpenalised and facts.features >= facts.rows),
        folds_share_curvature=facts.rows >= ROWS_A_COEFFICIENT_TO_SHARE * size,
    )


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
        is_tall = facts.rows >= ROWS_A_COLUMN_FOR_LASSO * facts.features
        suits = facts.is_search and is_tall and _has_gram(facts, WIDEST_FOR_STEPS)
        return Method.LASSO if suits else None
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
    nearly_kinked = loss.function is losses.huber and facts.huber_may_be_narrow
    suits = facts.is_search and facts.l2_has_one_pattern and not (several_minima or nearly_kinked)
    return Method.LBFGS if suits else None


def _suits_class_blocks(facts: Facts) -> bool:
    """A softmax under L2. One small fit is left to Newton's method, which holds its Hessian."""
    is_softmax = facts.loss.function is losses.log_loss and facts.outputs > 1
    is_large = facts.outputs * (facts.features + 1) > LARGEST_AVOIDABLE_HESSIAN
    has_one_path = facts.l2_has_one_pattern and facts.target_sets == 1
    has_gram = _has_gram(facts, WIDEST_FOR_STEPS)
    return is_softmax and has_one_path and has_gram and (facts.is_search or is_large)


def _eliminates_levels(facts: Facts) -> bool:
    """A Newton step then costs only a few passes, however many levels the category has.

    Without a penalty the dummies have many optima, and this would change which one is found.
    """
    has_hessian = facts.loss.form != "kinked"
    is_excluded = facts.is_unpenalised or facts.rows_elsewhere or _has_few_rows(facts)
    return facts.has_category and has_hessian and not is_excluded


def _fits_in_row_space(facts: Facts) -> bool:
    """Under one L2 penalty the optimum lies in the span of the rows, and a rotation keeps norms."""
    if facts.has_l1 or not (facts.l2_is_one_number and facts.is_plain) or facts.rows_elsewhere:
        return False
    if facts.is_sparse and (
        not facts.under_verb or facts.rows * facts.features > MOST_ROTATED_CELLS
    ):
        return False
    return facts.features > facts.rows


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
    return facts.loss.is_convex and facts.loss.form != "kinked"


def _has_columns(facts: Facts) -> bool:
    """JAX's own sparse matrices, which the pure `solve` takes, offer only products."""
    return facts.under_verb or not facts.is_sparse


def _suits_interior_point(facts: Facts) -> bool:
    """Its few dozen Gram matrices cost less than the multipliers' products, even if x is sparse."""
    return _has_columns(facts) and facts.features < max(WIDEST_FOR_STEPS)


def _has_gram(facts: Facts, widest: tuple[int, int]) -> bool:
    dense, sparse = widest
    return _has_columns(facts) and facts.features < (sparse if facts.is_sparse else dense)

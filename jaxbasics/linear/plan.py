"""The choice of solver, from the loss, the penalty and the table's shape.

Every threshold that decides *how* a linear model is fitted is in this file, and both the pure
`solve` and the verbs ask `plan`. No choice depends on the device. A verb may first try a quick
method, which checks each of its answers, and the exact method then redoes those that failed.
"""

import enum
from typing import NamedTuple

from jaxbasics import losses
from jaxbasics.linear.loss import Loss

# The widest table, in columns, for which a Gram matrix is made, as (dense, sparse).
WIDEST_FOR_RIDGE = (6000, 1024)  # one factorisation serves every penalty
WIDEST_FOR_QR = (6000, 2048)  # it reads a sparse table as dense rows, a few at a time
WIDEST_FOR_STEPS = (2048, 512)  # one is made and factorised again and again

# In coefficients: outputs × columns.
LARGEST_HESSIAN = 1024  # that Newton's method holds whole; beyond it, conjugate gradients
LARGEST_SOFTMAX_HESSIAN = 256  # under L2 alone, where a block for each class does nearly as well
LARGEST_WORKING_SET = 2048  # under L1, whose Hessian is held whole
FEWEST_FOR_WORKING_SETS = 128  # with fewer, choosing among them saves nothing

MOST_BLOCK_CELLS = 2**23  # in one fit's blocks for each class; beyond it, the classes share one
MOST_ROTATED_CELLS = 2**20  # of a sparse table, which becomes dense when it is rotated
ROWS_A_COLUMN_FOR_LASSO = 2  # with more, the lasso is solved on the Gram matrix alone
ROWS_A_COEFFICIENT_TO_SHARE = 100  # with more, the folds' fits agree on each row's curvature
FEWEST_STEPS_FOR_QUICK = 100  # a lower `max_steps` is a wish to see the exact method stop there


class Method(enum.Enum):
    RIDGE = "one factorisation of the Gram matrix, for all penalties"
    LASSO = "the active-set method, on the Gram matrix"
    LBFGS = "L-BFGS along the path of L2 penalties"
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
    is_plain: bool = True  # the objective is a sum over rows, and no subclass has changed it
    under_verb: bool = False  # so shapes may change from step to step
    is_search: bool = False  # only held-out scores are wanted, to 0.1%
    l2_has_one_pattern: bool = False  # the candidates' l2 are multiples of one another
    is_unpenalised: bool = False  # known to be so for some candidate
    huber_may_be_narrow: bool = True  # its `delta` may be far below the targets' spread
    rows_elsewhere: bool = False  # other hosts hold some of them
    max_steps: int | None = None


class Plan(NamedTuple):
    exact: Method
    quick: Method | None
    row_space: bool  # rotate the features into the span of the rows first
    huber_start: bool  # begin a narrow Huber loss at the interior-point method's answer
    holds_hessian: bool  # in all coefficients at once
    tests_null_space: bool  # to find partial separation, which takes the whole Hessian once
    working_sets: bool
    # A preconditioner's Gram matrices: one for each output, 1 for all, or 0 for only a diagonal.
    blocks: int
    preconditions: bool  # conjugate gradients
    folds_share_curvature: bool  # under L-BFGS, so that one Gram matrix of the table serves all


def plan(facts: Facts) -> Plan:
    loss = facts.loss
    row_space = _fits_in_row_space(facts)
    if row_space:
        facts = facts._replace(features=facts.rows, is_sparse=False)
    size = facts.outputs * (facts.features + 1)
    has_gram = _has_gram(facts, WIDEST_FOR_STEPS)

    blocks_suffice = facts.outputs > 1 and has_gram and not (facts.has_l1 or facts.is_unpenalised)
    largest_hessian = LARGEST_SOFTMAX_HESSIAN if blocks_suffice else LARGEST_HESSIAN
    if not facts.is_plain:
        largest_hessian = LARGEST_HESSIAN
    blocks = facts.outputs if size * (facts.features + 1) <= MOST_BLOCK_CELLS else 1
    is_huber = loss.function is losses.huber and facts.is_plain
    return Plan(
        exact=_exact_method(facts),
        quick=_quick_method(facts) if facts.under_verb else None,
        row_space=row_space,
        huber_start=is_huber and facts.huber_may_be_narrow and _suits_interior_point(facts),
        holds_hessian=size <= largest_hessian and _has_columns(facts),
        tests_null_space=size <= LARGEST_HESSIAN and _has_columns(facts),
        working_sets=facts.has_l1 and facts.under_verb and size > FEWEST_FOR_WORKING_SETS,
        blocks=blocks if has_gram and facts.is_plain and not facts.has_l1 else 0,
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
    if form == "quadratic" and not facts.has_l1 and can_factorise:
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
    if loss.form == "quadratic" and _has_gram(facts, WIDEST_FOR_RIDGE):
        return Method.RIDGE
    # Where there are several minima, the one wanted is that which Newton's method reaches.
    several_minima = loss.form == "smooth" and (loss.link == "logit" or facts.outputs > 1)
    nearly_kinked = loss.function is losses.huber and facts.huber_may_be_narrow
    suits = facts.is_search and facts.l2_has_one_pattern and not (several_minima or nearly_kinked)
    return Method.LBFGS if suits else None


def _fits_in_row_space(facts: Facts) -> bool:
    """Under one L2 penalty the optimum lies in the span of the rows, and a rotation keeps norms."""
    if facts.has_l1 or not (facts.l2_is_one_number and facts.is_plain) or facts.rows_elsewhere:
        return False
    if facts.is_sparse and (
        not facts.under_verb or facts.rows * facts.features > MOST_ROTATED_CELLS
    ):
        return False
    return facts.features > facts.rows


def _has_columns(facts: Facts) -> bool:
    """JAX's own sparse matrices, which the pure `solve` takes, offer only products."""
    return facts.under_verb or not facts.is_sparse


def _suits_interior_point(facts: Facts) -> bool:
    """Its few dozen Gram matrices cost less than the multipliers' products, even if x is sparse."""
    return _has_columns(facts) and facts.features < max(WIDEST_FOR_STEPS)


def _has_gram(facts: Facts, widest: tuple[int, int]) -> bool:
    dense, sparse = widest
    return _has_columns(facts) and facts.features < (sparse if facts.is_sparse else dense)

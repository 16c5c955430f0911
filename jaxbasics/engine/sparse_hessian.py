"""The Hessian of a working set of sparse columns.

A row holds only a few of the working set's values, so only a few of their pairs add to the Hessian.
How many changes with every step, which a compiled program cannot follow: it would multiply all the
zeros too. So the rows' curvatures come from a pass, `tile_hessians.row_curvature`, and the host
multiplies the working set's stored values by them.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from jaxbasics.linear.tiles import Selection

FULL_SHARE = 0.1  # of its rows, from which a column is quicker to multiply as a dense one

Square = Float[np.ndarray, "chosen chosen"]


def sparse_hessian(
    columns: sparse.csr_array,
    features: Selection,
    output: Int[np.ndarray, " chosen"],
    curvature: Float[np.ndarray, "outputs rows"],
) -> Square:
    """One fit's Hessian, as `tile_hessians.hessian` gives it.

    `columns` is the table's transpose, and ends in the ones. Centring a column would fill it. So
    the Hessian is made for the uncentred columns and each output's intercept, and the intercepts'
    share is subtracted afterwards.
    """
    chosen, outputs = len(output), len(curvature)
    x = columns[features.source]
    if features.blank is not None and features.fill is not None:
        x = x + sparse.diags_array(features.fill) @ columns[features.blank]
    x = sparse.vstack([x, columns[[-1] * outputs]], format="csr")
    whole = _uncentred_hessian(x, np.append(output, np.arange(outputs)), curvature)

    own_intercept = chosen + output
    whole = whole[:chosen] - features.shift[:, None] * whole[own_intercept]
    hessian = whole[:, :chosen] - features.shift * whole[:, own_intercept]
    hessian *= features.multiplier
    hessian *= features.multiplier[:, None]
    return hessian


def _uncentred_hessian(
    x: sparse.csr_array,
    output: Int[np.ndarray, " chosen"],
    curvature: Float[np.ndarray, "outputs rows"],
) -> Square:
    """Under a softmax a row's Hessian is diag(q) - q · qᵀ / Σ q, where q is its `curvature`."""
    is_full = np.diff(x.indptr) > FULL_SHARE * x.shape[1]
    full = x[is_full].toarray()
    rest = sparse.diags_array(1.0 * ~is_full) @ x
    cells_of_rest = output.repeat(np.diff(rest.indptr)), rest.indices

    def gram(factors: Float[np.ndarray, "outputs rows"]) -> Square:
        """b · bᵀ, where b is x with each value times the factor of its output and its row."""
        b_full = full * factors[output[is_full]]
        b_values = rest.data * factors[cells_of_rest]
        b_rest = sparse.csr_array((b_values, rest.indices, rest.indptr), rest.shape)

        product = (b_rest @ b_rest.T).toarray()
        beside_full = b_rest @ b_full.T
        beside_full[is_full] = b_full @ b_full.T
        product[:, is_full] = beside_full
        product[is_full] = beside_full.T
        return product

    within = gram(np.sqrt(curvature))
    if len(curvature) == 1:
        return within
    total = curvature.sum(0)
    within *= output[:, None] == output[None]
    return within - gram(curvature / np.sqrt(np.where(total > 0, total, 1)))

"""The Hessian of a working set of sparse columns.

A row holds only a few of the working set's values, so only a few of their pairs add to the Hessian.
How many changes with every step, which a compiled program cannot follow: it would multiply all the
zeros too. So the rows' curvatures come from a pass, `tiles.row_curvature`, and the host multiplies
the working set's stored values by them.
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
    """Of one fit, as `tiles.hessian`. `columns` is the table's transpose, and ends in the ones.

    Centring a column would fill it. So the Hessian is made for the uncentred columns and each
    output's intercept, and the intercepts' share is subtracted afterwards.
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
    own = curvature[output.repeat(np.diff(x.indptr)), x.indices]  # for each stored value
    within = _gram(x, np.sqrt(own))
    if len(curvature) == 1:
        return within
    total = curvature.sum(0)[x.indices]
    within *= output[:, None] == output[None]
    return within - _gram(x, own / np.sqrt(np.where(total > 0, total, 1)))


def _gram(x: sparse.csr_array, factors: Float[np.ndarray, " stored"]) -> Square:
    """b · bᵀ, where b is x with each stored value times its factor."""
    b = sparse.csr_array((x.data * factors, x.indices, x.indptr), x.shape)
    is_full = np.diff(x.indptr) > FULL_SHARE * x.shape[1]
    full = b[is_full].toarray()
    rest = sparse.diags_array(1.0 * ~is_full) @ b

    gram = (rest @ rest.T).toarray()
    beside_full = rest @ full.T
    beside_full[is_full] = full @ full.T
    gram[:, is_full] = beside_full
    gram[is_full] = beside_full.T
    return gram

"""The Hessian of a table that has few rows, as a factor B with H = B · Bᵀ.

B is the chosen features, each row's values times the root of its curvature. It is a small array
whose shape changes with the working set, so the host puts it together. The curvatures come from a
pass, `tile_hessians.row_curvature`.
"""

import numpy as np
from jaxtyping import Float, Int


def hessian_factor(
    x: Float[np.ndarray, "fits chosen rows"],
    output: Int[np.ndarray, "fits chosen"],
    curvature: Float[np.ndarray, "fits outputs rows"],
) -> Float[np.ndarray, "fits chosen rank"]:
    """B, for a working set whose entry i is the coefficient of x[i] for `output[i]`.

    It overwrites x. Under a softmax, a row's Hessian is the weighted variance of its logits'
    changes, with the probabilities as the weights. So each class gives a column: its deviation from
    their mean.
    """
    fits, outputs, _ = curvature.shape
    total = curvature.sum(1, keepdims=True)
    np.copyto(x, 0, where=total == 0)  # a held-out row may have overflowed
    root = np.sqrt(curvature)
    if outputs == 1:
        return np.multiply(x, root, out=x)

    share = curvature / np.where(total > 0, total, 1)
    own_share = np.take_along_axis(share, output[..., None], axis=1)
    is_own = output[..., None, None] == np.arange(outputs)[:, None]
    factor = is_own - own_share[:, :, None]
    factor *= x[:, :, None]
    factor *= root[:, None]
    return factor.reshape(fits, output.shape[1], -1)

"""The plots that explain a clustering."""

import numpy as np
from jaxtyping import Float

from jaxbasics import plots
from jaxbasics.features.pca import PCA
from jaxbasics.report.page import Picture
from jaxbasics.results.sweep import SweepResult
from jaxbasics.verbs.fit import fit


def cluster_pictures(result: SweepResult, x: Float[np.ndarray, "rows features"]) -> list[Picture]:
    """The elbow plot, and the rows on the first two principal components of what k-means saw."""
    fitted = result.fitted
    scaled = fitted.transform(x)
    scaled, centres = (np.pad(a, [(0, 0), (0, x.shape[1] == 1)]) for a in (scaled, fitted.centres))
    pca = fit(PCA(k=2), scaled)
    names = [
        f"component {number} ({share:.0%} of the variance)"
        for number, share in enumerate(pca.explained_variance_ratio, 1)
    ]
    points = pca.transform(scaled)
    scatter = plots.cluster_scatter(points, fitted.labels, pca.transform(centres), names=names)
    return [
        Picture(
            "Elbow", "Look for a bend in the inertia, and a peak in the silhouette.", result.plot()
        ),
        Picture("Clusters", "On the first two principal components. Crosses are centres.", scatter),
    ]

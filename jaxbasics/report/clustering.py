"""The plots that explain a clustering."""

import numpy as np
from jaxtyping import Float

from jaxbasics import plots
from jaxbasics.data.dataset import read_dataset
from jaxbasics.features.pca import PCA
from jaxbasics.report.page import Picture
from jaxbasics.results.fitted import Fitted
from jaxbasics.results.sweeps.sweep import SweepResult
from jaxbasics.search.search import Search


def cluster_pictures(result: SweepResult, x: Float[np.ndarray, "rows features"]) -> list[Picture]:
    """The elbow plot, and the rows on the first two principal components of what k-means saw."""
    fitted = result.fitted
    scaled = fitted.transform(x)
    centres = fitted.centres
    if x.shape[1] == 1:  # a column of zeros gives the plot its second axis
        scaled = np.pad(scaled, [(0, 0), (0, 1)])
        centres = np.pad(centres, [(0, 0), (0, 1)])
    pca = Fitted(**vars(Search(*read_dataset(PCA(k=2), scaled)).fit({})))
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

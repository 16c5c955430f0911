"""The estimators that are not linear models.

neighbours.py      k nearest neighbours; the shortest model, so read this first
kmeans.py          k-means and k-medians, which use the next two files
seeding.py         the rows from which k-means starts: k-means++, or a random draw
lloyd.py           Lloyd's algorithm, with a quick step and an exact one
agglomerative.py   hierarchical clustering, by the nearest-neighbour chain
mixture.py         a mixture of Gaussians, by expectation-maximisation
kernel_density.py  a Gaussian kernel on every training row
networks/          neural networks and word vectors
"""

"""The contract between a model and the verbs, and cross-validation as a pure function.

crossval.py      `cv_scores`, where `vmap` runs the candidates and folds; read this first
settings.py      frozen dataclasses that are pytrees, of which every model is made
estimator.py     `Estimator`, with `solve` and `apply`, and the status of a fit
folds.py         a fold as two weight vectors, and a split as row numbers
candidates.py    a grid as arrays with one entry for each candidate
sized.py         models such as k-means and PCA, which fit every k with one program
weight_check.py  the check that a user's metric ignores rows of zero weight
"""

"""Fitting and scoring candidates on folds."""

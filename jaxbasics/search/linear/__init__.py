"""Linear models, handed to the engine.

work.py          a sweep's scores, for a group of folds at a time; read this first
fits.py          exact fits: one model, a path of penalties, or every fold's params
kept.py          the solutions that a search keeps for its refit and out-of-fold predictions
column_facts.py  what a summary needs to know about the user's columns
terms.py         a fitted `Pairs` model as a sum of curves and surfaces
"""

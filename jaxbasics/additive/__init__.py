"""The step `Pairs`: a curve for each column, and a surface for a few pairs of columns.

pairs.py      the step, and the rounds in which it learns; read this first
modes.py      each column as a few simple shapes, its modes
terms.py      the lines, curves and pairs, and the features that stand for them
screening.py  which pairs would gain most from the last fit's residuals
evidence.py   a Newton step on the loss, and a penalty for each term
"""

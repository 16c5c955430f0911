"""A linear model's coefficients, with their errors and tests.

summary.py       `Summary`, the table that `Fitted.summary` returns; read this first
coefficients.py  the coefficients in the units of the user's columns
uncertainty.py   which standard errors a fit has, or why it has none
slopes.py        which columns reach the model as straight lines
contrasts.py     the effect of one unit of a number, and of a level against its reference
joint_tests.py   Wald's test of all of a column's features together
bands.py         confidence bands for effects, by the delta method
error_notes.py   the notes below a summary's tables
"""

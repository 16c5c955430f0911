"""A fitted model's outputs for new rows.

outputs.py    read the rows, and apply the model a block at a time
offsets.py    the new rows' exposures and offsets
intervals.py  conformal prediction intervals, from out-of-fold residuals
"""

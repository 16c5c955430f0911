"""A linear model's leave-one-out scores, from one fit for each candidate.

scores.py      the search itself; read this first
row_scores.py  a metric such as RMSE as one value for each row, which gives it a standard error
checks.py      the models and tables that are refused, and why
"""

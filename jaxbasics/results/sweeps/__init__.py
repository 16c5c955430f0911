"""What a sweep or a comparison found.

sweep_scores.py      a sweep's scores and its winner; read this first
sweep.py             `SweepResult`, which adds the methods that use the files below
comparison.py        `Comparison`: several models' sweeps, side by side
overview.py          a sweep's table and plot
coefficient_path.py  a linear model's coefficients at each value of a setting
history.py           each fit's curves over the epochs
threshold.py         out-of-fold predictions, and the best threshold for them
baseline.py          the score of a prediction that ignores the features
scores.py            a fitted model's scores on given rows
"""

"""Arrays to matplotlib figures.

Each function returns a new `Figure`, or draws on the `ax` that it is given. Nothing touches pyplot
or changes a global setting, and matplotlib is imported on first use.

canvas.py        what every plot shares: figures, colours, legends, and `svg`; read this first
ticks.py         the ticks for a column's numbers, dates or levels
curves.py        scores and coefficients against one quantity
grids.py         heat maps and confusion matrices
history.py       a sweep's candidates, epoch by epoch
predictions.py   predictions beside the truth: boundaries, ROC, residuals, calibration, deciles
explanations.py  each column's importance and effect
surfaces.py      the effect of a pair of columns
clustering.py    elbows, clusters and dendrograms
gradients.py     the paths of descent and of tuning
timings.py       a benchmark's times against its sizes
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

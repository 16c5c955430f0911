"""What users call. A verb reads and checks its arguments, runs a search, and builds a result.

fit.py, load.py      one model, fitted or read from a file; read fit.py first
sweep.py             a grid on folds; read this second, as most of the others build on it
compare.py, auto.py  several models on the same folds, by way of contest/
tune.py              gradient descent on a cross-validated score
nested_cv.py         the score of the whole search
learning_curve.py    the score against the number of training rows
permutation_test.py  whether a score beats chance, with its shuffles from shuffles.py
benchmark.py         the time of any function, eager and compiled

The other files serve those verbs:

default_grid.py      the grid that is swept when none is given
each_target.py       `sweep` with select="each_target"
leave_one_out.py     the warnings and errors of folds="loo"
declared.py          warnings for settings that a grid replaces, or that name the wrong feature
report.py            the further fits that a result's `report` needs
"""

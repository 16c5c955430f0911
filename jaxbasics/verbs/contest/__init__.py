"""Several models swept on the same folds: the work behind `compare`, `auto` and the command.

contest.py         sweep each model, and pick the winner; read this first
arguments.py       the arguments of `compare`, read and checked
options.py         the folds, the seed and the other options, as one value
sample.py          the rows, and their division into training and test rows
families.py        the models that can be asked for by name, each with its grid
residual_scale.py  a robust scale of the errors, for the delta of a Huber regression
variants.py        the models that `auto` tries
entrants.py        each model with the features that it reads from the table
judging.py         the metrics that are fair to all the models
doubts.py          the warnings that a contest ends with
"""

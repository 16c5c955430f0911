"""Model selection among several models: the work behind `compare`, `auto` and the command.

A *contest* sweeps several models on the same folds, and refits the best. A *family* is a model that
was asked for by name, such as "lasso". An *entrant* is a model together with its encoded data.

contest.py      sweep each model, refit the winner, and test it; read this first
arguments.py    the arguments of `compare`, read and checked
options.py      the folds, the seed and the other options, as one value
sample.py       the rows, and their division into training and test rows
families.py     the models that can be asked for by name, each with its grid
huber_delta.py  the default delta of a Huber regression, from a robust scale of the residuals
variants.py     the models that `auto` tries
entrants.py     each model with the features that it reads from the table
judging.py      the metrics that are fair to all the models
winner.py       the ranking of the models, and the warnings about the one that won
"""

"""Fitting and scoring candidates on folds. A candidate is one point of a grid.

search.py       `Search`, which sends each batch down one of two paths; read this first
linear/         the path for linear models, which the engine solves
compiled/       the path for all other models, which are compiled whole under `vmap`
arguments/      the grid, the folds and the metrics, read and checked
single.py       one fit on all the rows
blocks.py       a function of a fitted model, run on its rows a block at a time
ledger.py       the scores so far, and the checkpoint file
pooling.py      one score from all folds' predictions, where a single fold is too small
halving.py      successive halving of networks
leave_one_out/  leave-one-out scores from one fit
tuning/         the scan and the descent behind `tune`
"""

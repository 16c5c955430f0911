"""A verb's arguments, read and checked: the grid, the folds and the metrics.

grid.py      from a grid to candidates, and to batches that share one program
repeats.py   `average`: fits that repeat a candidate, and their standard errors
folds.py     from `folds` and `groups` to a weight for each row in each fold
timeline.py  folds that respect the order of `times`
leaks.py     warnings for held-out rows that give their answers away
scoring.py   from `metric` to metrics, and from scores to a winner
hosts.py     what several hosts must agree on under shard="rows"
"""

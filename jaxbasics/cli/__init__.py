"""The command line. JAX is imported only once a command has work to do.

app.py       from arguments to a command, and from its failure to an exit code; read this first
options.py   each command's flags; values.py reads their ranges, lists and sizes

Each command is the function `run` in the module of its name:
sweep.py, predict.py, evaluate.py, cluster.py and bench.py. `sweep` has three more:
problem.py   from the columns that the flags name to training rows and test rows
families.py  from --model and --grid to the models to try
answer.py    its JSON and its table of scores

reading.py   from the flags to a table and its features
wording.py   the flags that the library's messages name
console.py   what is printed; output.py has the files that are written
cache.py     JAX's compilation cache
"""

from jaxbasics.cli.app import main

__all__ = ["main"]

"""Which columns matter, and what they do.

importance.py     `Fitted.importance`: the loss from shuffling each column
correlation.py    the groups of correlated columns, which are shuffled together
effects.py        `Fitted.effects`: partial dependence on each column
term_effects.py   the same for a model with `Pairs`, from its own curves and surfaces
variants.py       outputs for copies of the rows with one column changed, which both need
contributions.py  `Fitted.explain`: what each column adds to each prediction
"""

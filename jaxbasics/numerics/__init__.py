"""The arithmetic under everything else.

arrays.py       weighted rows, dtypes, full-precision products, and division that is safe for `grad`
activations.py  the sigmoid and the softmax
information.py  entropy, cross-entropy and the Kullback-Leibler divergence
labels.py       the checks on a classifier's targets
distances.py    distances between rows, a block at a time
nearest.py      the exact k nearest rows
"""

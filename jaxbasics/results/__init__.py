"""What the verbs return. A class here offers the methods, and the subfolders do their work.

fitted.py     `Fitted`, a model that is ready to predict; read this first
words.py      `WordVectors`, a fitted `Word2Vec`
prediction/   a fitted model's outputs and intervals for new rows
inference/    a linear model's coefficients, standard errors and tests
explanation/  which columns matter, and what they do
sweeps/       `SweepResult` and `Comparison`
benchmark.py  `BenchmarkResult`
display.py    tables as text and as HTML
"""

"""From what users have to checked arrays: tables, inputs and labels.

dataset.py      everything that a verb trains on, checked once; read this first
inputs.py       X as an array of numbers
labels.py       class labels
targets.py      soft labels, rows of several labels, and skewed amounts
offsets.py      exposures and offsets
sampling.py     how the rows were sampled, for the standard errors
checks.py       checks of a model's settings, and `FitWarning`

tables/         files and data frames, the types of their columns, and their encoding
source.py       a table with what its owner said about it, and from that its features
requests.py     the dates and text that a model asks for by name
names.py        settings that name columns, turned into positions
spans.py        which features come from which column, and the columns as factors of `Pairs`
vocabulary.py   word features, learned again from each fold's training rows
corpus.py       text for `Word2Vec`

memory.py       refuses work that would not fit in memory
environment.py  sets environment variables for a while, for Polars and for the command
"""

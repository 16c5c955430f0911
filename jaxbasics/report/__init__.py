"""What a search found, as a summary and as one self-contained page.

For the terminal and the page alike:
summary.py      a `Summary`, and how numbers are written in it
findings.py     the summary of a sweep or a comparison
setup.py        how the search was set up, which its scores alone do not tell
errors.py       a linear model's confidence intervals and tests

For the page:
document.py     which parts it has, and in what order; read this first
verdict.py      its first sentences: how good the model is
explanation.py  which columns matter, and what they do
deciles.py      actual against expected totals, for counts and costs
supervised.py   the plots and coefficients of a regression or a classifier
clustering.py   the plots of a clustering
page.py         fills in the template, page.html
"""

"""The search behind `tune`, which follows a gradient.

hypergradient.py  the cross-validated score as a function of a setting, with its gradient
stepping.py       the scan for a start and the descent from it, for any such function
"""

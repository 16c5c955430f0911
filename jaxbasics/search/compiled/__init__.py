"""Any model but a linear one: compiled whole, and run a chunk of candidates at a time.

program.py  the compiled function, which fits and scores a chunk on some folds; read this first
chunks.py   the host's loop over the chunks, and how large a chunk may be
sources.py  the table and each fold's rows, placed on the devices
keeping.py  the fits that also keep their params or curves
curves.py   training that is measured after every epoch
store.py    the host's arrays for what is kept
rounds.py   the compiled function of successive halving
"""

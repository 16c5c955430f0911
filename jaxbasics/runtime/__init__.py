"""Running pure functions: compiled programs, precision, memory, threads, devices and hosts.

compiler.py   compile a function ahead of its call, and keep the program; read this first
precision.py  whether a verb computes in float32 or in float64
memory.py     how much memory a device has, and how much a verb may use
placement.py  how arrays are copied to several devices, or divided among them
leader.py     one host runs a solver, and the others run the passes that it announces
threads.py    sharing the cores between XLA, BLAS and long jobs such as folds
workers.py    threads for short jobs, such as the halves of a pass
progress.py   the progress bar
sparse.py     a fitted linear model's outputs for a SciPy sparse matrix

Behind `jb.benchmark`:

race.py       run one function eagerly, under `jit` and under `vmap`, beside its peers
stopwatch.py  time several calls fairly
agreement.py  check that their answers agree
roofline.py   whether arithmetic, memory or dispatch limits a program
"""

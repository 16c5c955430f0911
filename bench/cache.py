"""What is slow to find and is never timed: reference answers, and which peer to race.

They are kept in the folder that JAXBASICS_BENCH_CACHE names. Empty it on another machine, or after
changing a workload or a peer.
"""

import json
import os
import sys
import time
from pathlib import Path

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

FOLDER = Path(os.environ.get("JAXBASICS_BENCH_CACHE", Path(__file__).parent / ".cache"))


def remember(name, compute):
    """The value of `compute()`, as JSON holds it. It is computed once, on one core."""
    path = FOLDER / f"{name}.json"
    if not path.exists():
        with joblib.parallel_config(backend="sequential"), threadpool_limits(1):
            text = json.dumps(compute(), default=lambda array: array.tolist())
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return json.loads(path.read_text())


def fingerprint(*arrays):
    """A name for these values that does not depend on how a processor rounds their last bits."""
    return joblib.hash([np.asarray(array, np.float32) for array in arrays])[:12]


def try_peers(race):
    """Each peer's CPU time at the loosest tolerance that is accurate, or at which it fell behind.

    CPU time on one core ranks the peers even while the machine is busy.
    """
    trials, fastest = [], np.inf
    for peer in race.peers:
        if peer.refit:
            peer.refit(peer.tolerances[0])  # loads the library, and compiles what it must
        for tolerance in peer.tolerances:
            with threadpool_limits(1):  # again, for the libraries that have just been loaded
                began = time.process_time()
                answer = peer.run(tolerance)
                seconds = time.process_time() - began
            error = race.error(answer)
            trial = {"name": peer.name, "tolerance": tolerance, "cpu": seconds, "error": error}
            print(trial, file=sys.stderr)
            if error <= race.allowed or seconds > fastest:
                break
        if error <= race.allowed:
            fastest = min(fastest, seconds)
        trials.append(trial)
    return trials

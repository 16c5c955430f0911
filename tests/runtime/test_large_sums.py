"""No sum that jaxlib 0.10.2 miscompiles reaches a score."""

import os
import subprocess
import sys
from pathlib import Path


def test_large_sums_are_right_when_compiled_as_a_user_would():
    """In a process of its own, since the suite's quick XLA flags could hide the fault."""
    environment = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "XLA_FLAGS": ""}
    options = ["-q", "--tb=short", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "tests/runtime/large_sums.py"],
        cwd=Path(__file__).parents[2],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr

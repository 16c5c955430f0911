"""The shape annotations are true."""

import subprocess
import sys
from pathlib import Path


def test_arrays_are_as_annotated():
    """In a process of its own, since the checks go in at import, and would slow other tests."""
    checked = ["-p", "tests.contract.shape_checks", "tests/contract/traced_shapes.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *checked],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr

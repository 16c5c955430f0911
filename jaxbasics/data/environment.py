"""Environment variables for libraries that take a setting in no other way."""

import contextlib
import os
from collections.abc import Iterator, Mapping


@contextlib.contextmanager
def default_variables(defaults: Mapping[str, str]) -> Iterator[None]:
    """Set those that the user has not, and remove them after: child processes inherit them."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)

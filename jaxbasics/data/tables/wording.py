"""The part of a message that depends on how jaxbasics is being used."""

import dataclasses
from collections.abc import Callable


@dataclasses.dataclass(frozen=True)
class Wording:
    """How to ask for each remedy. These are Python's words, and the command has its own.

    A pair of braces stands for a number, or for a name that has been through `quote`.
    """

    quote: Callable[[str], str] = repr
    # These name an option.
    skip: str = "skip={}"
    no_header: str = "header=False"
    encoding: str = "encoding={}"
    leave_one_out: str = 'folds="loo"'
    model: str = "the model {}"
    text: str = "jb.TextFeatures({}) in a Pipeline"
    robust_errors: str = 'errors="robust"'
    separator: str = ", "  # between two options
    # These say what to do.
    mark_missing: str = "replace it with NaN"
    make_categorical: str = "give it a categorical type"
    make_classes: str = "give it a categorical type"
    make_groups: str = "pass it as groups"
    drop: str = "drop it from the frame"


IN_PYTHON = Wording()

"""One solver for several hosts that each hold some of the rows.

Every sum over the rows is a collective operation, which all hosts must enter together. If each ran
the solver, processors that round differently could disagree on when to stop, and wait for each
other for ever. So only the first host runs it. It announces each pass that it wants, and the others
run that pass on their own rows. No solver has to know.
"""

import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from jaxbasics.runtime.placement import Placement

Passes = TypeVar("Passes")
Result = TypeVar("Result")

CALL, RESULT, END = "call", "result", "end"


def led_by_first_host(
    placement: Placement, passes: Passes, solver: Callable[[Passes], Iterator[Result]]
) -> Iterator[Result]:
    """Yield what `solver(passes)` yields, on every host.

    The solver must reach the rows only through the methods of `passes`.
    """
    if not placement.rows_elsewhere:
        yield from solver(passes)
    elif jax.process_index() == 0:
        announcing: Any = _Announcing(passes)
        for result in solver(announcing):
            _broadcast((RESULT, result))
            yield result
        _broadcast((END, None))
    else:
        while (message := _broadcast(None))[0] != END:
            kind, content = message
            if kind == RESULT:
                yield content
            else:
                name, arguments, options = content
                getattr(passes, name)(*arguments, **options)


class _Announcing:
    """Stands for an object, and tells the other hosts of each call of one of its methods."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        if not callable(attribute):
            return attribute

        def announced(*arguments: Any, **options: Any) -> Any:
            _broadcast((CALL, (name, arguments, options)))
            return attribute(*arguments, **options)

        return announced


def _broadcast(message: Any) -> Any:
    """The first host's message. It is padded to a power of two, since each size is compiled."""
    from jax.experimental.multihost_utils import broadcast_one_to_all

    content = pickle.dumps(message)
    size = 1 << int(broadcast_one_to_all(np.int32(len(content).bit_length())))
    received = broadcast_one_to_all(np.frombuffer(content.ljust(size, b"\0"), np.uint8))
    return pickle.loads(np.asarray(received, np.uint8).tobytes())

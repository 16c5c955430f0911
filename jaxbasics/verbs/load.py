"""The verb `load`."""

from typing import Any

from jaxbasics.results.fitted import Fitted
from jaxbasics.results.words import WordVectors
from jaxbasics.storage import model_file
from jaxbasics.storage.container import FilePath


def load(path: FilePath, /, **functions: Any) -> Fitted:
    """Open a file that `Fitted.save` wrote. No code in it, or named by it, is ever run.

    Pass your own functions by their setting's name, and your own classes by theirs:
    `load(path, init=init, apply=apply)`, `load(path, MyModel=MyModel)`.
    """
    learned = model_file.read(path, functions)
    return (WordVectors if learned.model.task == "embedding" else Fitted)(**vars(learned))

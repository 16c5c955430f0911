"""The verb `load`."""

from typing import Any

from jaxbasics.results.fitted import Fitted
from jaxbasics.results.words import WordVectors
from jaxbasics.storage import model_file
from jaxbasics.storage.container import FilePath


def load(path: FilePath, /, **functions: Any) -> Fitted:
    """Open a file that `Fitted.save` wrote. No code in it, or named by it, is ever run.

    Args:
        path: the model file.
        **functions: your own code that the model uses, which a file cannot hold. Pass a function
            by its setting's name, as in `load(path, init=init, apply=apply)`, and a class by its
            own name, as in `load(path, MyModel=MyModel)`.

    Returns:
        The `Fitted` that was saved, or a `WordVectors` if the model is a `Word2Vec`.

    >>> import jaxbasics as jb, tempfile
    >>> fitted = jb.fit(jb.LinearRegression(), [[0], [1], [2]], [1, 3, 5])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fitted.save(f"{folder}/line.safetensors")
    ...     loaded = jb.load(f"{folder}/line.safetensors")
    >>> loaded.predict([[10]]).round(6)
    array([21.])
    """
    learned = model_file.read(path, functions)
    result_class = WordVectors if learned.model.task == "embedding" else Fitted
    return result_class(**vars(learned))

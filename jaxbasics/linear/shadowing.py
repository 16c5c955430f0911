"""A subclass's own attribute, where its base class has a setting of the same name.

A user may well call a setting, a constant or a method `lower` or `penalty`. It keeps the meaning
that they gave it, and the subclass does without the base's setting.
"""

import copy
import dataclasses
import inspect
from typing import Any, ClassVar


def give_way(base: type, subclass: type, name: str) -> None:
    """Before the subclass becomes a dataclass, let any other `name` that it has replace the base's.

    Only an annotation replaces an inherited field. Without one, `__init__` would hide a constant or
    a method behind the field's default.
    """
    others = [kind for kind in subclass.__mro__ if kind is not base]
    declaring = [kind for kind in others if name in inspect.get_annotations(kind)]
    if subclass in declaring:
        return
    fields = [field for kind in declaring for field in _fields(kind) if field.name == name]
    values = [vars(kind)[name] for kind in others if name in vars(kind)]
    if fields:  # a setting of a parent or a mixin
        annotation = fields[0].type
        value = copy.copy(fields[0])
    elif values:
        annotation = ClassVar
        value = values[0]
    else:
        return
    subclass.__annotations__ = {**inspect.get_annotations(subclass), name: annotation}
    setattr(subclass, name, value)


def is_inherited(base: type, model: Any, name: str) -> bool:
    """Whether the model, or its class, still has the base's setting by this name."""
    return model.__dataclass_fields__[name] is vars(base)["__dataclass_fields__"][name]


def _fields(kind: type) -> tuple[dataclasses.Field, ...]:
    return dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()

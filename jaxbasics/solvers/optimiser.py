"""An optax optimiser as settings, and the one step that every descent takes with it."""

import inspect
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxbasics.core.estimator import Params
from jaxbasics.core.settings import Settings, continuous
from jaxbasics.solvers.schedules import Length, sped_up, wants_total_steps

Optimizer = Callable[..., optax.GradientTransformation]  # of the learning rate, and keywords
NUMBERS = ("momentum", "b1", "b2", "weight_decay")


class Descent(Settings):
    """`optimizer` is a function from the learning rate to an optax optimiser.

    Each of `momentum`, `b1`, `b2` and `weight_decay` that is not None is passed to it by keyword.
    They are leaves, as the rate is, so they can be batched and differentiated. If it requires
    an argument named `total_steps`, it is given the length of the descent.
    """

    learning_rate: float = continuous(0.01, above=0)
    momentum: float | None = continuous(None, at_least=0, at_most=1)
    b1: float | None = continuous(None, at_least=0, at_most=1)
    b2: float | None = continuous(None, at_least=0, at_most=1)
    weight_decay: float | None = continuous(None, at_least=0, simpler="higher")
    if TYPE_CHECKING:  # a subclass declares it, in its place among the positional arguments
        optimizer: Optimizer = optax.sgd

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.optimizer):
            raise ValueError(
                "optimizer takes a function of the learning rate, so that the rate can be swept: "
                "write optax.adam, not optax.adam(0.1)."
            )

    def _keywords(self, total_steps: int) -> dict[str, Any]:
        """What `optimizer` is called with, beside the learning rate."""
        given = {name: getattr(self, name) for name in NUMBERS}
        keywords = {name: value for name, value in given.items() if value is not None}
        if wants_total_steps(self.optimizer):
            keywords["total_steps"] = total_steps
        signature = inspect.signature(self.optimizer)
        try:
            signature.bind(self.learning_rate, **keywords)
        except TypeError as error:
            raise ValueError(
                f"The optimizer {getattr(self.optimizer, '__name__', 'given')} cannot be called "
                f"with {' and '.join(['the learning rate', *keywords])}: {error}. optax.sgd takes "
                "momentum, optax.adam takes b1 and b2, and optax.adamw takes weight_decay too."
            ) from None
        if "eps_root" in signature.parameters and signature.parameters["eps_root"].default == 0:
            # A root's slope is infinite at zero, so one idle weight would make every derivative
            # of the fit NaN. This is too small to change the fit itself.
            keywords["eps_root"] = 1e-30
        return keywords

    def _optimiser(self, total_steps: int) -> optax.GradientTransformation:
        """The optax optimiser. If it tests the traced rate in Python, try a `Positive` one."""
        for rate in (self.learning_rate, Positive(self.learning_rate)):
            try:
                return self.optimizer(rate, **self._keywords(total_steps))
            except jax.errors.ConcretizationTypeError as error:
                cause = error
        raise ValueError(
            "The optimizer tests the learning rate or another setting in Python, but they are "
            "traced, so that they can be swept. Use jnp.where or jnp.minimum in its schedule."
        ) from cause

    def _step(
        self,
        cost: Callable[[Params], tuple[Float[Array, ""], Any]],
        params: Params,
        memory: optax.OptState,
        length: Length,
        pace: Float[Array, ""] | None = None,
    ) -> tuple[Params, optax.OptState, tuple[Float[Array, ""], Any]]:
        """The next params and optimiser's state, and the pair that `cost` gave before the step.

        `pace` is a factor on the update, by which the learning rate decays.
        """
        (value, extra), gradient = jax.value_and_grad(cost, has_aux=True)(params)
        optimiser = optax.with_extra_args_support(self._optimiser(length.total_steps))
        if length.speed is not None and wants_total_steps(self.optimizer):
            optimiser = sped_up(optimiser, length.speed)
        # optax mixes its integer counts with floats, which strict promotion would refuse.
        with jax.numpy_dtype_promotion("standard"):
            # The keywords are for optimisers that watch the cost or search a line.
            updates, following = optimiser.update(
                gradient, memory, params, value=value, grad=gradient, value_fn=lambda p: cost(p)[0]
            )
        # A schedule-free optimiser averages in place of decaying, and needs its steps taken whole.
        if pace is not None and not _schedule_free_states(memory):
            updates = optax.tree.scale(pace, updates)
        return optax.apply_updates(params, updates), following, (value, extra)


def evaluation_params(params: Params, memory: optax.OptState) -> Params:
    """The params to predict with. For most optimisers, these are the ones that take the steps.

    A schedule-free optimiser (Defazio et al., 2024) takes its gradients at y = b1·x + (1 - b1)·z,
    between its running average x and its raw iterate z. Its answer is x.
    """
    for state in _schedule_free_states(memory):
        params = _running_average(params, state)
    return params


def _running_average(params: Params, state: optax.contrib.ScheduleFreeState) -> Params:
    def average(y: Array, z: Any) -> Array:
        if isinstance(z, optax.MaskedNode):  # another optimiser has this leaf
            return y
        return optax.contrib.schedule_free_eval_params(state._replace(z=z), y)

    return jax.tree.map(average, params, state.z)


def _schedule_free_states(memory: optax.OptState) -> list[optax.contrib.ScheduleFreeState]:
    """However deep inside a chain or a wrapper they lie."""

    def is_one(node: Any) -> bool:
        return isinstance(node, optax.contrib.ScheduleFreeState)

    return list(filter(is_one, jax.tree.leaves(memory, is_leaf=is_one)))


class Positive(np.lib.mixins.NDArrayOperatorsMixin):
    """A traced number that is known to be above zero, and so can tell Python's `if` that it is.

    optax's warm-up asks whether its peak rate is zero, which a plain tracer cannot answer.
    """

    def __init__(self, value: Any) -> None:
        self.value = value

    def __jax_array__(self) -> Array:
        return jnp.asarray(self.value)

    def __array_ufunc__(self, operation: np.ufunc, method: str, *operands: Any) -> Any:
        signs = [_sign(operand) for operand in operands]
        if operation in _COMPARISONS and set(signs) in ({1, 0}, {1, -1}):
            return bool(operation(*signs))
        values = (each.value if isinstance(each, Positive) else each for each in operands)
        result = getattr(jnp, operation.__name__)(*values)
        return Positive(result) if operation in _KEEP_SIGN and set(signs) == {1} else result


_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_KEEP_SIGN = (np.add, np.multiply, np.divide, np.power)


def _sign(operand: Any) -> Any:
    """1, 0 or -1, or None if it is not known before the program runs."""
    if isinstance(operand, Positive):
        return 1
    return np.sign(float(operand)) if isinstance(operand, numbers.Real) else None

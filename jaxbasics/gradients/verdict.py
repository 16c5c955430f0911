"""The result of a gradient check, and how it is put in words."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int

Entries = Float[np.ndarray, " checked"]

# An entry is confirmed only if its error is surely less than this share, or than the tolerance.
# float32 can show as much, and bfloat16 cannot.
COARSEST = 0.01
SHOWN = 5  # entries in a message


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GradientCheck:
    """True if the gradient is right. Print it for the verdict: OK, WRONG or CANNOT TELL.

    For each entry that was checked, `names` holds its name, `gradient` the claimed slope,
    `numerical` the slope by finite differences, and `error` how far apart they surely are.
    """

    names: list[str]
    gradient: Entries
    numerical: Entries
    error: Entries  # relative, beyond what the finite differences' own uncertainty explains
    tolerance: float
    _bound: Entries  # the largest relative error that the finite differences leave possible
    _uncertainty: Entries  # the likely error of `numerical`
    _at_kink: Bool[np.ndarray, " checked"]
    _subject: str  # what the message calls the gradient
    _size: int  # the number of entries, checked or not

    @property
    def verdict(self) -> str:
        """One of "ok", "wrong" and "cannot tell"."""
        if len(self._wrong):
            return "wrong"
        return "cannot tell" if len(self._unsure) else "ok"

    @property
    def ok(self) -> bool:
        """Whether every entry that was checked is confirmed."""
        return self.verdict == "ok"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        count = len(self.names)
        entries = f"{count} entries"
        if count < self._size:
            entries += f" (sampled from {self._size:,})"
        if self.ok:
            return (
                f"OK: {self._subject} matches finite differences in all {entries}, "
                f"to within {max(self.tolerance, self._bound.max()):.2g}."
            )
        wrong = self._wrong
        if len(wrong):
            head = f"WRONG: {self._subject} differs in {len(wrong)} of {entries}."
            return "\n".join([head, *map(self._line, wrong[:SHOWN]), self._hint(wrong)])
        unsure = self._unsure
        head = f"CANNOT TELL whether {self._subject} is right in {len(unsure)} of {entries}."
        lines = [f"{self._line(i)} ± {self._uncertainty[i]:.2g}" for i in unsure[:SHOWN]]
        return "\n".join([head, *lines, self._obstacle(unsure)])

    @property
    def _wrong(self) -> Int[np.ndarray, " wrong"]:
        """The worst first."""
        order = np.argsort(-self.error.round(3), kind="stable")
        return order[self.error[order] > self.tolerance]

    @property
    def _unsure(self) -> Int[np.ndarray, " unsure"]:
        return np.flatnonzero(self._bound > max(self.tolerance, COARSEST))

    def _line(self, i: int) -> str:
        return (
            f"  {self.names[i]}: {self.gradient[i]:.7g}, but finite differences give "
            f"{self.numerical[i]:.7g}"
        )

    def _obstacle(self, unsure: np.ndarray) -> str:
        if not np.isfinite(self._uncertainty[unsure]).all():
            return "The function is not finite close to these parameters. Try others."
        if self._at_kink[unsure].all():
            return "The function has a kink at or near this point, as |x| has at 0. Try another."
        return (
            "The function's rounding or randomness hides its slope. Compute it in float32 or "
            "float64 throughout, fix its random keys, or raise tolerance."
        )

    def _hint(self, wrong: np.ndarray) -> str:
        if not np.isfinite(self.gradient[wrong]).all():
            return "Look for a root, norm or logarithm of zero, even in the unused side of a where."
        with np.errstate(all="ignore"):
            ratio = self.gradient[wrong] / self.numerical[wrong]
            is_factor = len(wrong) > 1 and 0 < abs(ratio[0]) < np.inf
            if is_factor and np.allclose(ratio, ratio[0], rtol=1e-3, atol=0):
                return f"Each is {ratio[0]:.4g} times the true value: check the sign and the 1/m."
        return "Look at the custom derivative rules, and at each stop_gradient."

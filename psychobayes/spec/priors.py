"""`Prior`: a distribution's name and arguments, as plain data."""

import math
import numbers
from dataclasses import dataclass

import numpy as np

from psychobayes.errors import ModelError
from psychobayes.spec.distributions import Bounds, Distribution, distribution


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """Any continuous PyMC distribution for one value, by its name and PyMC's arguments.

    An argument that is itself a `Prior` becomes a parameter, shared by all the parameters that
    have the outer prior: a hierarchical prior. An argument may also name such a parameter.
    Shares and probabilities that sum to 1 take ``Prior("Dirichlet", a=...)``, one number each.

    >>> Prior("Normal", mu=0, sigma=Prior("HalfNormal", sigma=2))
    Normal(mu=0, sigma=HalfNormal(sigma=2))
    """

    distribution: str
    arguments: dict[str, float | str | Prior]

    def __init__(self, distribution: str, **arguments: float | str | Prior) -> None:
        if not isinstance(distribution, str):
            raise ModelError("Name the distribution as text: pb.Prior('Normal', mu=0, sigma=1).")
        for name, value in arguments.items():
            if isinstance(value, numbers.Real) and not math.isnan(value):
                arguments[name] = float(value)
            elif not isinstance(value, str | Prior):
                raise ModelError(
                    f"Argument {name} of the {distribution} prior must be one number or a Prior, "
                    f"not {value!r}. For values that differ by item, give each its own prior."
                )
        object.__setattr__(self, "distribution", distribution)
        object.__setattr__(self, "arguments", arguments)
        self._check()

    def __hash__(self) -> int:
        return hash((self.distribution, frozenset(self.arguments.items())))

    def __repr__(self) -> str:
        shown = (
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.arguments.items()
        )
        return f"{self.distribution}({', '.join(shown)})"

    @property
    def form(self) -> Distribution:
        return distribution(self.distribution, frozenset(self.arguments))

    @property
    def terms(self) -> dict[str, float | str]:
        """Its arguments in the distribution's order, once nested priors have become names."""
        values = {name: self.arguments[name] for name in self.form.arguments}
        return {name: value for name, value in values.items() if not isinstance(value, Prior)}

    @property
    def parents(self) -> list[str]:
        """The parameters among its arguments."""
        return [value for value in self.arguments.values() if isinstance(value, str)]

    @property
    def support(self) -> Bounds:
        low, high = self.form.support(*self._numbers())
        return float(low), float(high)

    def _numbers(self) -> list[float]:
        values = (self.arguments[name] for name in self.form.arguments)
        return [value if isinstance(value, float) else math.nan for value in values]

    def _check(self) -> None:
        low, high = self.support
        if math.isnan(low) or math.isnan(high):
            raise ModelError(f"The limits of {self} must be numbers, not priors.")
        numbers = self._numbers()
        if np.isnan(numbers).any():
            limits = self.form.arguments.values()
            valid = not any(value <= lower for value, (lower, _) in zip(numbers, limits))
        else:
            inside = (low + high) / 2 if high - low < math.inf else np.clip(0.5, low + 1, high - 1)
            with np.errstate(all="ignore"):
                logp = self.form.density(*(np.full(1, x) for x in [inside, *numbers]))[0]
            valid = bool(np.isfinite(logp).all()) and low < high
        if not valid:
            raise ModelError(f"{self} is not a proper distribution. Check its arguments.")

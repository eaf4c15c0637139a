"""One row of the parameter table."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from psychobayes.data.cell_values import tidy
from psychobayes.spec.priors import Prior

# The kinds that make up the linear structure: x = MEANS + PATHS x + e, with e's (co)variances.
PATHS = ("loading", "coefficient")
MEANS = ("mean", "intercept")
VARIANCES = ("variance", "residual_variance")
COVARIANCES = ("covariance", "residual_covariance")
CORRELATIONS = ("correlation", "residual_correlation")

# Marks the kind of an auxiliary parameter that carries the prior of the parameter of that name.
PRIOR_FORM_PREFIX = "__"


def name_of(kind: str, labels: Sequence[str] = (), group: str | None = None) -> str:
    """The name that serves in summaries, priors and constraints."""
    inside = (", ".join(labels) + ("" if group is None else f" | {group}")).lstrip()
    return f"{kind}[{inside}]" if inside else kind


def squeeze(name: str) -> str:
    """A name without the spaces that users may or may not type."""
    return re.sub(r" ?([][,|/]) ?", r"\1", tidy(name))


@dataclass(frozen=True)
class Term:
    """A coefficient times a product of powers of parameters."""

    coefficient: float
    powers: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Formula:
    """A sum of terms: how one parameter follows from others."""

    terms: tuple[Term, ...]

    @classmethod
    def product(cls, coefficient: float, powers: Mapping[str, float]) -> Formula:
        return cls((Term(coefficient, dict(powers)),))

    @classmethod
    def from_name(cls, name: str) -> Formula:
        return cls.product(1, {name: 1})

    @classmethod
    def from_terms(cls, terms: Iterable[Term]) -> Formula:
        """The sum of the terms, with like terms combined and zero terms dropped."""
        coefficients: dict[tuple[tuple[str, float], ...], float] = defaultdict(float)
        for term in terms:
            key = tuple(sorted(pair for pair in term.powers.items() if pair[1]))
            coefficients[key] += term.coefficient
        return cls(tuple(Term(value, dict(key)) for key, value in coefficients.items() if value))

    def __add__(self, other: Formula) -> Formula:
        return Formula.from_terms(self.terms + other.terms)

    def __sub__(self, other: Formula) -> Formula:
        return self + other * -1.0

    def __mul__(self, other: Formula | float) -> Formula:
        if not isinstance(other, Formula):
            other = Formula.product(float(other), {})
        terms = []
        for left, right in itertools.product(self.terms, other.terms):
            powers = dict(left.powers)
            for name, power in right.powers.items():
                powers[name] = powers.get(name, 0) + power
            terms.append(Term(left.coefficient * right.coefficient, powers))
        return Formula.from_terms(terms)

    def __pow__(self, exponent: float) -> Formula:
        """The power of a formula that has at most one term."""
        if not self.terms:
            return self
        (term,) = self.terms
        powers = {name: power * exponent for name, power in term.powers.items()}
        return Formula.product(term.coefficient**exponent, powers)

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms for name in term.powers))

    def evaluate(self, value: Callable[[str], float]) -> float:
        return sum(
            term.coefficient * math.prod(value(n) ** power for n, power in term.powers.items())
            for term in self.terms
        )

    def renamed(self, rename: Callable[[str], str]) -> Formula:
        return Formula(
            tuple(
                Term(term.coefficient, {rename(name): p for name, p in term.powers.items()})
                for term in self.terms
            )
        )

    def __str__(self) -> str:
        return " + ".join(map(_spell, self.terms)).replace("+ -", "- ")


def _spell(term: Term) -> str:
    text = f"{term.coefficient:.4g}"
    for name, power in term.powers.items():
        factor = {1: name, 0.5: f"sqrt({name})"}.get(abs(power), f"{name}^{abs(power):g}")
        text += f" {'*' if power > 0 else '/'} {factor}"
    return re.sub(r"^(-?)1 \* ", r"\1", text)


@dataclass
class Parameter:
    """A parameter is fixed, equal to another, derived by its formula, or else free.

    A row with a `dual` is one of two forms of the same quantity. Both have a formula, and the
    one that carries the prior or constraint is not derived.

    `units` and `shifts` say how the row responds when a latent variable is rescaled or moved.
    Identification and reflection are worked out from them alone.
    """

    kind: str
    labels: tuple[str, ...] = ()
    group: str | None = None
    prior: Prior | None = None
    value: float | None = None
    equal_to: str | None = None
    formula: Formula | None = None
    derived: bool = False
    dual: str | None = None
    lower: float = -math.inf
    upper: float = math.inf
    units: dict[str, float] = field(default_factory=dict)
    shifts: dict[str, Formula] = field(default_factory=dict)
    constrained: bool = False  # named in a user's constraint
    own_prior: bool = False  # the prior is the user's
    typical: float = 1.0  # a size in the data's units that corresponds to 1 when standardized
    start: float | None = None
    expression: list[Any] | None = None  # a defined quantity: [operator, *operands]
    prior_note: str = ""  # for an auxiliary parameter: where its prior applies

    @cached_property
    def name(self) -> str:
        return name_of(self.kind, self.labels, self.group)

    @property
    def label(self) -> str:
        """What stands between the brackets of the name."""
        return self.name[len(self.kind) + 1 : -1]

    @property
    def hidden(self) -> bool:
        """Working forms of other rows, which users neither see nor name."""
        return self.kind.startswith("_")

    @property
    def role(self) -> str:
        """The kind, for a hidden row that of the row that it stands for."""
        return self.kind.lstrip("_")

    @property
    def free(self) -> bool:
        return self.value is None and self.equal_to is None and not self.derived

    @property
    def bounds(self) -> tuple[float, float]:
        """The values that both the parameter and its prior allow."""
        low, high = self.prior.support if self.prior else (-math.inf, math.inf)
        return max(low, self.lower), min(high, self.upper)

    def patterns(self) -> dict[str, int]:
        """The names that select this row, each with how specific it is."""
        orders = [self.labels]
        if self.kind in COVARIANCES + CORRELATIONS:
            orders.append(self.labels[::-1])
        # A row of one class in one known group answers to each of the two.
        both = re.fullmatch(r"(\d+), (.+=.+)", self.group or "")
        return {
            squeeze(name_of(self.kind, labels[:n], group)): 2 * n + (group is not None)
            for labels in orders
            for n in range(len(labels) + 1)
            for group in {None, self.group, *(both.groups() if both else ())}
        }

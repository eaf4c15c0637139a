"""`Growth`: latent growth curves."""

import math
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

from psychobayes.builder.base import Draft, Module, as_names
from psychobayes.builder.modules.probability_tables import add_sum
from psychobayes.builder.modules.regression import Regression
from psychobayes.errors import ModelError, listing
from psychobayes.spec import Formula, Parameter, Prior, Term, name_of

CURVED = ("exponential", "logistic")
SHAPES = ("linear", "quadratic", "free", *CURVED)


class Growth(Module):
    """A latent growth curve: y[t] = level + time[t] * slope + residual (Meredith & Tisak 1990).

    Parameters
    ----------
    items
        One column, or one factor, for each occasion.
    times
        The time scores; by default 0, 1, 2, ... The level is the value at time 0.
    shape
        ``"linear"``; ``"quadratic"``, which adds time^2 * curve; or ``"free"``, which estimates
        all time scores but the first two. ``"exponential"`` and ``"logistic"`` estimate the
        curve's ``rate`` too (Blozis & Cudeck 1999). Their level is the value at the first time,
        and their slope the whole change until the last.
    latents
        Names for the level, the slope and the curve.
    covariates
        Columns that predict each of those.
    time_varying
        For each item, the columns that predict it directly.

    Examples
    --------
    >>> growth = Growth(["t1", "t2", "t3"], covariates=["female"], time_varying={"t3": "moved"})
    """

    def __init__(
        self,
        items: Iterable[Hashable],
        times: Sequence[float] | None = None,
        shape: str = "linear",
        latents: Sequence[str] = ("level", "slope", "curve"),
        covariates: Iterable[Hashable] | None = None,
        time_varying: Mapping[Hashable, Any] | None = None,
    ) -> None:
        self.items = as_names(items, "The list of items of Growth")
        self.times = list(range(len(self.items)) if times is None else times)
        if shape not in SHAPES:
            raise ModelError(f"shape= is one of {listing(map(repr, SHAPES))}, not {shape!r}.")
        numeric = all(isinstance(time, numbers.Real) for time in self.times)
        if not numeric or not len(self.items) == len(self.times) == len(set(self.times)):
            raise ModelError(
                f"times= needs a different number for each of the {len(self.items)} items."
            )
        self.span = min(self.times), max(self.times)
        if shape in CURVED:
            self.times = [(t - self.span[0]) / (self.span[1] - self.span[0]) for t in self.times]
        count = 3 if shape == "quadratic" else 2
        self.shape, self.latents = shape, as_names(latents, "latents=")[:count]
        if len(self.latents) < count:
            raise ModelError(f"A {shape} curve needs {count} names in latents=.")
        self.regressions = (
            [Regression.of(self.latents, as_names(covariates, "covariates="))]
            if covariates is not None
            else []
        )
        for item, columns in (time_varying or {}).items():
            if as_names(item, "")[0] not in self.items:
                raise ModelError(f"time_varying= names {item!r}, which is not among the items.")
            self.regressions.append(
                Regression.of(as_names(item, ""), as_names(columns, "time_varying="))
            )

    def name(self, draft: Draft) -> None:
        for latent in self.latents:
            draft.structure.add_latent(latent)

    def declare(self, draft: Draft) -> None:
        structure = draft.structure
        for n, (item, time) in enumerate(zip(self.items, self.times)):
            node = structure.node(item)
            # The levels of a two-level model share one intercept, which the between level explains.
            if not structure.two_level or structure.at_between:
                structure.means[item] = 0.0
            for power, latent in enumerate(self.latents):
                inner = 0 < time < 1 if self.shape in CURVED else self.shape == "free" and n > 1
                estimated = inner and power == 1
                structure.add_path(
                    "loading", node, latent, None if estimated else float(time) ** power
                )

    def relate(self, draft: Draft) -> None:
        for regression in self.regressions:
            regression.relate(draft)
        for pair in combinations(self.latents, 2):
            draft.structure.also.add(frozenset(pair))

    def prepare(self, draft: Draft) -> None:
        """Make the inner loadings (g(s) - g(0)) / (g(1) - g(0)), where s runs from 0 to 1."""
        if self.shape not in CURVED:
            return
        description, slope = draft.description, self.latents[1]

        def add(kind: str, mu: float, sigma: float, lower: float = 0.0) -> str:
            prior = Prior("LogNormal", mu=mu, sigma=sigma)
            row = Parameter(kind, (slope,), prior=prior, lower=lower, start=math.exp(mu - 1))
            return description.add(row)

        def hidden(kind: str, label: str, *terms: Term) -> str:
            return add_sum(description, kind, [slope, label], terms)

        if self.shape == "exponential":  # g = pace^s, so that pace is the last speed over the first
            pace = add("pace", 0, 2.5)
            heights = [Term(1, {pace: s} if s else {}) for s in self.times]
        else:  # g = 1 / (1 + odds * pace^s), the part of the rise that is yet to come
            pace, odds = add("pace", 4, 2, lower=1.0), add("odds", -2, 2)
            sums = (
                hidden("_odds_and_one", item, Term(1), Term(1, {odds: 1, pace: s}))
                for item, s in zip(self.items, self.times)
            )
            heights = [Term(1, {name: -1}) for name in sums]
        first = Term(-1, heights[self.times.index(0)].powers)
        whole = hidden("_whole", "", heights[self.times.index(1)], first)
        for item, s, height in zip(self.items, self.times, heights):
            node = description.components.get(item, item) if slope in description.between else item
            if 0 < s < 1:
                row = description[name_of("loading", (node, slope))]
                terms = (Term(t.coefficient, t.powers | {whole: -1}) for t in (height, first))
                row.derived, row.formula = True, Formula(tuple(terms))

    def order(self, draft: Draft) -> None:
        description, (begin, end) = draft.description, self.span
        logistic, rows = self.shape == "logistic", list(description)
        for pace in (r for r in rows if (r.kind, r.labels) == ("pace", (self.latents[1],))):
            span = ["number", end - begin if logistic else begin - end]
            found = {"rate": ["/", ["log", ["name", pace.name]], span]}
            if odds := description.find("odds", *pace.labels, group=pace.group):
                lag = ["/", ["log", ["name", odds.name]], found["rate"]]
                found["midpoint"] = ["-", ["number", begin], lag]
            for kind, own in found.items():
                description.add(
                    Parameter(kind, pace.labels, pace.group, derived=True, expression=own)
                )

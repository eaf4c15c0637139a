"""What the built-in families share: a slope, intercepts, and difficulties as their other form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from psychobayes._util.arrays import NUMPY, Array, Namespace, Tensor
from psychobayes.spec import Description, Formula, Item, Prior
from psychobayes.spec.families.base import Family, ItemSummary, item_row
from psychobayes.spec.families.links import LOGIT, Link


class LinearFamily(Family):
    """A family that sees theta through ``discrimination * theta + intercept``.

    Subclasses write `evaluate`, which holds the probabilities and their derivative together.
    """

    links: Sequence[str] = ("logit", "probit")
    unit_slope = False
    ogive = False  # the category says where a latent response lies among thresholds
    intercept_sd = 3.0  # in logits
    template = ""

    def __init__(self, link: Link = LOGIT) -> None:
        self.link = link

    @property
    def equation(self) -> str:
        return self.template.format(F=self.link.ogive)

    def evaluate(
        self, xp: Namespace, linear: Tensor, p: Mapping[str, Tensor]
    ) -> tuple[Tensor, Any]:
        """Log probabilities, and their pullback to ``linear`` and to any further parameters."""
        raise NotImplementedError

    def log_probabilities(self, xp: Namespace, theta: Tensor, p: Mapping[str, Tensor]) -> Tensor:
        return self.evaluate(xp, p["discrimination"] * theta + p["intercept"], p)[0]

    def linearize(self, theta: Array, p: Mapping[str, Array]) -> tuple[Array, Any]:
        slope = p["discrimination"]
        table, back = self.evaluate(NUMPY, slope * theta + p["intercept"], p)

        def pullback(weights: Array) -> dict[str, Array]:
            gradients = back(weights)
            by_linear = gradients["intercept"]
            if by_linear.ndim > slope.ndim:
                by_linear = by_linear.sum(axis=0) if len(by_linear) > 1 else by_linear[0]
            gradients["discrimination"] = by_linear * theta
            gradients["theta"] = by_linear * slope
            return gradients

        return table, pullback

    def normal(self, sd: float) -> Prior:
        """A normal prior around 0, whose SD is given in logits."""
        return Prior("Normal", mu=0, sigma=round(sd / self.link.scale, 2))

    def declare(self, description: Description, items: Sequence[Item]) -> None:
        for item in items:
            self.declare_slope(description, item)
            self.declare_intercepts(description, item)

    def declare_slope(self, description: Description, item: Item) -> str:
        row = item_row(item, "discrimination", (item.name, item.latent), self.normal(2.5))
        row.value = 1.0 if self.unit_slope else None
        item.arguments["discrimination"] = description.add(row)
        return row.name

    def declare_intercepts(self, description: Description, item: Item) -> list[str]:
        slope, names = str(item.arguments["discrimination"]), []
        for boundary in item.boundaries:
            labels = (item.name,) if self.binary else (item.name, boundary)
            intercept = item_row(item, "intercept", labels, self.normal(self.intercept_sd))
            difficulty = item_row(item, "difficulty", labels, Prior("Normal", mu=0, sigma=3))
            intercept.shifts[item.latent] = Formula.product(-1, {slope: 1})
            intercept.formula = Formula.product(-1, {slope: 1, difficulty.name: 1})
            difficulty.formula = Formula.product(-1, {intercept.name: 1, slope: -1})
            intercept.dual, difficulty.dual = difficulty.name, intercept.name
            difficulty.derived = True
            description.add(difficulty)
            names.append(description.add(intercept))
        item.arguments["intercept"] = names
        return names

    def start(self, item: Item, summary: ItemSummary) -> dict[str, Any]:
        """The normal-ogive item that has this correlation and these shares."""
        loading = np.clip(1.4 * summary.correlation, -0.8, 0.8)
        stretch = 1.7 / self.link.scale / np.sqrt(1 - loading**2)
        above = special.ndtri(1 - np.cumsum(summary.shares)[:-1])
        return {"discrimination": loading * stretch, "intercept": above * stretch}
